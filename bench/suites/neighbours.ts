import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { messageOf } from "../../src/rpc/errors.ts";
import { ABUSES, EXHAUSTIONS } from "../abuses.ts";
import { overWebSocket } from "../clients/transports.ts";
import { startBounded } from "../servers/bounded.ts";
import { startGateway } from "../servers/gateway.ts";
import { afterSuite, endSuite, scratch } from "../servers/scratch.ts";
import { figure, type Table } from "../table.ts";
import { peakMegabytes } from "../usage.ts";
import { echo, type Seat, seatOf } from "../work.ts";

const ABUSER = fileURLToPath(new URL("../abuser.js", import.meta.url));
const MEMORY_CAP = 2 ** 30;
/** What Node chooses by itself in a container of that size. */
const HEAP_FLAG = "--max-old-space-size=512";
const PAUSE_BETWEEN_TURNS = 10;

const CONFIG = {
  workspace: "workspaces/{user}",
  auth: {
    tokens: [
      { name: "neighbour", token: "neighbour" },
      { name: "abuser", token: "abuser" },
      { name: "capped", token: "capped", maxStorage: "1MB" },
      { name: "admin", token: "admin", admin: true },
    ],
  },
  agents: {
    scripted: {
      command: process.execPath,
      args: [resolve("test/support/agents/scripted.mjs")],
      pool: { maxProcesses: 3 },
    },
  },
  policy: { rules: [{ command: "rm *", action: "deny" }] },
  timeouts: { queue: "3s" },
};

/** Each abuse on a gateway of its own, beside another user's echo turns. */
export async function neighbours(abuses = Object.keys({ ...ABUSES, ...EXHAUSTIONS })): Promise<Table> {
  const table = [["One user", "is told", "The other's turns", "Errors", "Slowest", "Peak memory"]];
  for (const name of abuses) {
    table.push([name, ...(await beside(name))]);
    console.error(table.at(-1)?.join(" | "));
    await endSuite();
  }
  return table;
}

async function beside(abuse: string): Promise<string[]> {
  const { url, pid } = await (abuse in EXHAUSTIONS ? startBounded(CONFIG) : startCapped());
  const seat = await seatOf(overWebSocket(url, "scripted", "neighbour"), "/");
  const times: number[] = [];
  let errors = 0;
  const attempt = (work: Promise<unknown>) =>
    work.catch((error: unknown) => {
      errors++;
      console.error(`${abuse}: ${messageOf(error)}`);
    });
  const turn = async () => times.push(await (abuse in EXHAUSTIONS ? command(seat) : echo(seat)));

  // In a process of its own, so that its work does not delay the measuring.
  const abuser = fork(ABUSER, [url, abuse]);
  afterSuite(() => abuser.kill());
  let told: string | undefined;
  void Promise.race([once(abuser, "message"), once(abuser, "exit").then(() => ["(it failed)"])]).then(
    ([message]) => {
      told = String(message);
    },
  );
  for (; told === undefined; await sleep(PAUSE_BETWEEN_TURNS)) await attempt(turn());

  // The abuser still holds all that it took, and a new session needs a new worker.
  await attempt(seat.client.request("session/close", { sessionId: seat.sessionId }));
  await attempt(
    seatOf(seat.client, "/")
      .then((fresh) => Object.assign(seat, fresh))
      .then(turn),
  );
  return [
    told,
    figure(times.length),
    figure(errors),
    figure(Math.max(...times), " ms"),
    figure(peakMegabytes(pid), " MB"),
  ];
}

/** A turn that needs a process, memory and room for a file. Gives its milliseconds. */
async function command({ client, sessionId }: Seat): Promise<number> {
  const startedAt = performance.now();
  const text = JSON.stringify([["shell", "head -c 100K /dev/zero | cat > note"]]);
  await client.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  return performance.now() - startedAt;
}

async function startCapped() {
  const gateway = await startGateway(CONFIG, scratch(), [HEAP_FLAG]);
  execFileSync("prlimit", [`--pid=${gateway.pid}`, `--data=${MEMORY_CAP}`]);
  return gateway;
}
