import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { gatewayMetaOf, withGatewayMeta } from "../../client/wire.ts";
import type { Client } from "../clients/client.ts";
import { overWebSocket } from "../clients/transports.ts";
import { LOAD_AGENT, startGateway } from "../servers/gateway.ts";
import { scratch } from "../servers/scratch.ts";
import { figure, type Table } from "../table.ts";
import { many, median, timed } from "../work.ts";

const FILES = 10_000;
const CHANGED = 10;
const CLONES = 7;
const TURNS = 15;
/** Lets the spare worker start, and the gateway measure the checkout, as the time between two tasks would. */
const PAUSE = 1200;

export async function checkouts(): Promise<Table> {
  const folder = scratch();
  const [url, report] = [makeRepository(folder), join(folder, "longest-hold")];
  const probe = `--import=${new URL(`../loop-probe.js?${new URLSearchParams({ file: report })}`, import.meta.url)}`;
  const config = { repositories: { app: { url } }, agents: { load: LOAD_AGENT } };
  const gateway = await startGateway(config, folder, [probe]);
  const client = await overWebSocket(gateway.url, "load");
  /** Times the work. Starting a spare worker holds the loop too, so the hold of a plain session is shown beside. */
  const measure = async (work: () => Promise<unknown>) => {
    await sleep(PAUSE);
    await longestHold(gateway.pid, report);
    const time = await timed(work);
    return { time, hold: await longestHold(gateway.pid, report) };
  };

  await open(client);
  const opens = await many(
    CLONES,
    async (index) => ({
      clone: await sleep(PAUSE).then(() => timed(async () => git(folder, "clone", url, `plain-${index}`))),
      plain: await measure(() => client.newSession("/")),
      checkout: await measure(() => open(client)),
    }),
    1,
  );
  const bare = await client.newSession("/");
  const measureTurn = async ({ sessionId, cwd }: Awaited<ReturnType<typeof open>>, turn: number) => {
    const plain = await measure(() => client.prompt(bare, "stream 2 10"));
    // The load agent changes no file, so this does, between the turn's two chunks.
    client.onChunk = () => {
      client.onChunk = undefined;
      for (let file = 0; file < CHANGED; file++)
        appendFileSync(join(cwd, nameOf(turn * 600 + file * 50)), "more\n");
    };
    return { plain, checkout: await measure(() => client.prompt(sessionId, "stream 2 10")) };
  };
  // A first turn reads again the files of the clone's last second, so one alone says little.
  const firstTurns = await many(CLONES, async () => measureTurn(await open(client), 0), 1);
  const session = await open(client);
  const turns = await many(TURNS, (turn) => measureTurn(session, turn), 1);
  client.transport.close();

  const added = ({ plain, checkout }: (typeof turns)[number]) => checkout.time - plain.time;
  const hold = (runs: typeof turns, side: "plain" | "checkout") =>
    figure(Math.max(...runs.map((run) => run[side].hold)), " ms");
  const [clone, checkout] = [median(opens.map((run) => run.clone)), median(opens.map(added))];
  return [
    [`${figure(FILES)} files`, "Time", "Longest hold of the event loop", "The same, with no checkout"],
    ["A plain local `git clone`", figure(clone, " ms"), "", ""],
    [
      "A checkout adds to `session/new`",
      `${figure(checkout, " ms")} (${figure(checkout / clone)}×)`,
      hold(opens, "checkout"),
      hold(opens, "plain"),
    ],
    [
      "Checkpoints add to the first turn",
      figure(median(firstTurns.map(added)), " ms"),
      hold(firstTurns, "checkout"),
      hold(firstTurns, "plain"),
    ],
    [
      `And to a later one that changes ${CHANGED} files`,
      figure(median(turns.slice(1).map(added)), " ms"),
      hold(turns.slice(1), "checkout"),
      hold(turns.slice(1), "plain"),
    ],
  ];
}

async function open(client: Client): Promise<{ sessionId: string; cwd: string }> {
  const params = withGatewayMeta({ cwd: "/", mcpServers: [] }, { checkout: { repository: "app" } });
  const answer = await client.request("session/new", params);
  return { sessionId: String(answer.sessionId), cwd: String(gatewayMetaOf(answer).cwd) };
}

/** Files of about 2 KB, twenty to a folder, packed as on a server. */
function makeRepository(folder: string): string {
  const work = join(folder, "project");
  for (let index = 0; index < FILES; index++) {
    const file = join(work, nameOf(index));
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(
      file,
      Array.from({ length: 60 }, (_, line) => `export const value${line} = ${index * line};\n`).join(""),
    );
  }
  git(work, "init");
  git(work, "add", "--all");
  git(
    work,
    "-c",
    "user.name=Bench",
    "-c",
    "user.email=bench@example.com",
    "-c",
    "gc.auto=0",
    "commit",
    "--message",
    "Start",
  );
  git(folder, "clone", "--bare", "--no-local", work, "app.git");
  return join(folder, "app.git");
}

const nameOf = (index: number) =>
  `src/part-${Math.floor(index / 400)}/folder-${Math.floor(index / 20)}/file-${index}.js`;

function git(cwd: string, ...args: string[]): void {
  execFileSync("git", args, { cwd, env: { PATH: process.env.PATH }, stdio: "ignore" });
}

async function longestHold(pid: number, report: string): Promise<number> {
  rmSync(report, { force: true });
  process.kill(pid, "SIGUSR2");
  while (!existsSync(report)) await sleep(5);
  return Number(readFileSync(report, "utf8"));
}
