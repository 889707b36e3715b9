import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Run } from "../../client/runs.ts";
import { overWebSocket } from "../clients/transports.ts";
import { LOAD_AGENT, startGateway } from "../servers/gateway.ts";
import { endSuite } from "../servers/scratch.ts";
import { figure, type Table } from "../table.ts";
import { megabytes } from "../usage.ts";
import { echo, inTurns, many, median, quantile, seatOf, timed } from "../work.ts";

const POOL = 16;
const BATCH = 200;
const QUEUED = 10_000;
/** Half a second of an agent's time. */
const SHORT_TASK = "stream 5 100";
/** A chunk a second, for about half a minute. The lengths differ, so that runs keep ending and starting. */
const longTask = (index: number) => `stream ${20 + (index % 20)} 1000`;
const FIRST_TOKENS = 60;
/** Lets the pool replace the spare that the last session took. */
const PAUSE_BETWEEN_CHATS = 1500;

const agents = { load: { ...LOAD_AGENT, pool: { maxProcesses: POOL } } };

/** What the queue of runs costs those who fill it, and those who do not. */
export async function queue(): Promise<Table> {
  return [["Work", "Usual", "With the queue", "Ratio"], await batch(), ...(await beside())];
}

async function batch(): Promise<string[]> {
  const { url } = await startGateway({ agents });
  const runAll = (atOnce: number) =>
    timed(() => pLimit(atOnce).map(Array.from({ length: BATCH }), () => post(url, SHORT_TASK)));
  const [paced = [], queued = []] = await inTurns([POOL, BATCH], runAll);
  await endSuite();
  return rowOf(`${BATCH} runs on a pool of ${POOL}: ${POOL} at a time, or all at once`, paced, queued);
}

async function beside(): Promise<string[][]> {
  const auth = { tokens: ["batch", "person"].map((name) => ({ name, token: name })) };
  const { url, pid } = await startGateway({ agents, auth, workspace: "workspaces/{user}" });
  const client = await overWebSocket(url, "load", "person");
  const firstToken = async () => {
    await sleep(PAUSE_BETWEEN_CHATS);
    const start = performance.now();
    const seat = await seatOf(client, "/");
    await echo(seat);
    const time = performance.now() - start;
    await client.request("session/close", { sessionId: seat.sessionId });
    return time;
  };
  await many(5, firstToken, 1);
  const usual = await many(FIRST_TOKENS, firstToken, 1);
  const before = megabytes(pid);
  const headers = { authorization: "Bearer batch", prefer: "respond-async" };
  const fill = (from: number) =>
    timed(() => many(QUEUED / 2, (index) => post(url, longTask(from + index), headers)));
  const halves = [await fill(0), await fill(QUEUED / 2)];
  // By now the first runs are ending, and others start all the time.
  await sleep(20_000);
  const loaded = await many(FIRST_TOKENS, firstToken, 1);
  return [
    rowOf(`Another user's new session to its first token, beside ${figure(QUEUED)} runs`, usual, loaded),
    rowOf("The same, the slowest tenth", [quantile(usual, 0.9)], [quantile(loaded, 0.9)]),
    rowOf(
      `Queueing ${figure(QUEUED / 2)} runs: the first half, and the second`,
      halves.slice(0, 1),
      halves.slice(1),
    ),
    rowOf("The gateway's memory", [before], [megabytes(pid)], " MB"),
  ];
}

async function post(url: string, prompt: string, headers: Record<string, string> = {}): Promise<void> {
  const init = { method: "POST", headers: { "content-type": "application/json", ...headers } };
  const response = await fetch(`${url}/v2/runs`, { ...init, body: JSON.stringify({ prompt }) });
  const run = (await response.json()) as Run;
  if (response.status !== 202 && run.results?.[0]?.outcome !== "succeeded")
    throw new Error(`A run failed: ${JSON.stringify(run)}`);
}

function rowOf(work: string, usual: number[], loaded: number[], unit = " ms"): string[] {
  const [a, b] = [median(usual), median(loaded)];
  return [work, figure(a, unit), figure(b, unit), figure(b / a)];
}
