import { setTimeout as sleep } from "node:timers/promises";
import { Deferred } from "../../src/async/waiting.ts";
import type { Client } from "../clients/client.ts";
import { overPipe, overRpc, type Program } from "../clients/transports.ts";
import { LOAD_AGENT, type Server, startBareRelay, startGateway } from "../servers/gateway.ts";
import { realGemini } from "../servers/gemini.ts";
import { startPeer } from "../servers/peer.ts";
import { scratch } from "../servers/scratch.ts";
import { figure, type Table } from "../table.ts";
import { megabytes } from "../usage.ts";
import { burst, inTurns, many, median, medianEcho, seatOf, stream } from "../work.ts";

/** People do not connect back to back, so the gateway has this long to boot its next spare. */
const BETWEEN_CONNECTS = 5000;

interface Way {
  name: string;
  connect(): Promise<Client>;
  cwd: string;
  server?: Server;
}

export async function firstChunk(): Promise<Table> {
  const { program, config } = await realGemini();
  const ways = await threeWays(program, config, "gemini");
  const times = await inTurns(ways, async ({ connect, cwd }) => {
    await sleep(BETWEEN_CONNECTS);
    const start = performance.now();
    const { client, sessionId } = await seatOf(connect(), cwd);
    const chunk = new Deferred<number>();
    client.onChunk = () => chunk.resolve(performance.now());
    await client.prompt(sessionId, "Say hello.");
    const time = (await chunk.promise) - start;
    client.transport.close();
    return time;
  });
  return [headOf(ways), rowOf("Connect to first chunk, Gemini CLI", times, (time) => time, " ms")];
}

export async function relay(): Promise<Table> {
  const ways = [
    ...(await threeWays(LOAD_AGENT, {}, "load")),
    wayOf("Bare relay", await startBareRelay(), "load"),
  ];
  const idle = ways.map(({ server }) => (server ? [megabytes(server.pid)] : []));
  const seated = await Promise.all(
    ways.map(async ({ connect, cwd }) => ({
      seat: await seatOf(connect(), cwd),
      // A stream for each. On a shared one, the peer's small writes wait 40 ms for TCP's delayed acknowledgement.
      seats: await many(20, () => seatOf(connect(), cwd)),
    })),
  );
  const bursts = await inTurns(seated, ({ seat }) => burst(seat));
  const echoes = await inTurns(seated, ({ seat }) => medianEcho(seat));
  const delays = await inTurns(seated, ({ seats }) => stream(seats, 100, 3));
  for (const { client } of seated.flatMap(({ seat, seats }) => [seat, ...seats])) client.transport.close();
  return [
    headOf(ways),
    rowOf("Burst of 100,000 chunks", bursts, ({ rate }) => rate, "/s"),
    [
      "  lost, at worst",
      ...bursts.map((runs) => figure(100 * Math.max(...runs.map(({ lost }) => lost)), "%")),
    ],
    rowOf("One echo turn", echoes, (time) => time, " ms"),
    rowOf("Delay, 20 sessions at 100 chunks/s", delays, (delay) => delay.median, " ms"),
    rowOf("  its p99", delays, ({ p99 }) => p99, " ms"),
    rowOf("Memory when idle", idle, (size) => size, " MB"),
  ];
}

async function threeWays(program: Program, config: object, agent: string): Promise<Way[]> {
  const [cwd, peer, gateway] = [scratch(), await startPeer(program), await startGateway(config)];
  return [
    { name: "Pipe", connect: () => overPipe(program, cwd), cwd },
    wayOf("Peer", peer, "mock"),
    wayOf("Gateway", gateway, agent),
  ];
}

function wayOf(name: string, server: Server, agent: string): Way {
  return { name, connect: () => overRpc(server.url, agent), cwd: server.cwd, server };
}

function headOf(ways: Way[]): string[] {
  return ["Work", ...ways.map(({ name }) => name), "Gateway ÷ peer"];
}

function rowOf<Result>(
  name: string,
  results: Result[][],
  read: (result: Result) => number,
  unit: string,
): string[] {
  const medians = results.map((runs) => median(runs.map(read)));
  const cells = medians.map((value) => (Number.isNaN(value) ? "" : figure(value, unit)));
  return [name, ...cells, figure(Number(medians[2]) / Number(medians[1]))];
}
