import { setTimeout as sleep } from "node:timers/promises";
import { overRpc, overWebSocket } from "../clients/transports.ts";
import { LOAD_AGENT, type Server, startGateway } from "../servers/gateway.ts";
import { figure, type Table } from "../table.ts";
import { children, megabytes, openFiles } from "../usage.ts";
import { many, median, seatOf } from "../work.ts";

const MINUTES = 10;
const SHOWN_MINUTES = [1, 2, 4, 6, 8, 10];
const VISITORS = 8;
const PAUSE = 100;

/** Clients come and go, and their sessions are closed, deleted or left to hibernate, while workers retire. */
export async function soak(): Promise<Table> {
  const load = { ...LOAD_AGENT, pool: { sessionsPerProcess: 25, maxProcesses: 4 } };
  const gateway = await startGateway({ agents: { load }, timeouts: { idle: "2s", connection: "10s" } });
  const end = Date.now() + MINUTES * 60_000;
  let visits = 0;
  const churn = many(VISITORS, async () => {
    for (; Date.now() < end; await sleep(PAUSE)) await visit(gateway, visits++);
  });
  const table = [["Soak, minute", "Sessions so far", "Memory", "Open files", "Processes"]];
  for (let minute = 1; minute <= MINUTES; minute++) {
    const { pid } = gateway;
    const samples = await many(
      60,
      () => sleep(1000).then(() => [megabytes(pid), openFiles(pid), children(pid).length]),
      1,
    );
    const middle = (column: number) => median(samples.map((sample) => Number(sample[column])));
    if (SHOWN_MINUTES.includes(minute))
      table.push([
        String(minute),
        figure(visits),
        figure(middle(0), " MB"),
        figure(middle(1)),
        figure(middle(2)),
      ]);
  }
  await churn;
  return table;
}

async function visit({ url, cwd }: Server, number: number): Promise<void> {
  const { client, sessionId } = await seatOf((number % 2 ? overRpc : overWebSocket)(url, "load"), cwd);
  await client.prompt(sessionId, "burst 100");
  await client.request("session/load", { sessionId, cwd, mcpServers: [] });
  if (client.chunks !== 200) throw new Error(`A visitor got ${client.chunks} of 200 chunks.`);
  const ending = ["session/close", "session/delete"][number % 3];
  if (ending) await client.request(ending, { sessionId });
  client.transport.close();
}
