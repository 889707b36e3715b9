import { setTimeout as sleep } from "node:timers/promises";
import { chooseBackend, chooseEngine } from "../../src/environments/backends.ts";
import type { Backend } from "../../src/environments/environment.ts";
import { finish } from "../../src/environments/run.ts";
import { ENGINE, ENGINE_VARIABLES, engineConfig, IMAGES } from "../../test/support/engines/engine.ts";
import { overRpc } from "../clients/transports.ts";
import { startGateway } from "../servers/gateway.ts";
import { afterSuite, scratch } from "../servers/scratch.ts";
import { figure, type Table } from "../table.ts";
import { inTurns, many, median, seatOf, stream } from "../work.ts";

/** An engine goes on tidying up after it has answered, which would slow the next start. */
const BETWEEN_STARTS = 2000;

/** A container of the engine that a script in .ci/engines runs, beside the engine's bare one and the local sandbox. */
export async function environments(): Promise<Table> {
  if (!ENGINE) return [["`environments` needs an engine. See docs/performance.md."]];
  const [local = 0, bare = 0, opened = 0] = await timeOpening(ENGINE);
  const table = [
    ["Work", "Local", `Bare, ${ENGINE}`, `Gateway, ${ENGINE}`, "Cost"],
    ["Open, and run a first program", ...[local, bare, opened, opened - bare].map(milliseconds)],
  ];
  const gateways = [
    await startGateway(),
    await startGateway({ sandbox: ENGINE, ...engineConfig(ENGINE) }, scratch(), [], withEngine()),
  ];
  for (const sessions of [1, 20]) {
    const seated = await Promise.all(
      gateways.map(({ url, cwd }) => many(sessions, () => seatOf(overRpc(url, "load"), cwd))),
    );
    const runs = await inTurns(seated, (seats) => stream(seats, 100, 3));
    if (runs.flat().some(({ lost }) => lost > 0)) throw new Error("Chunks were lost.");
    const titles = { median: `Delay, ${sessions} at 100 chunks/s`, p99: "  its p99" };
    for (const key of ["median", "p99"] as const) {
      const [near = 0, far = 0] = runs.map((delays) => median(delays.map((delay) => delay[key])));
      table.push([titles[key], milliseconds(near), "", milliseconds(far), figure(far / near, " times")]);
    }
    for (const { client } of seated.flat()) client.transport.close();
  }
  return table;
}

async function timeOpening(engine: NonNullable<typeof ENGINE>): Promise<number[]> {
  // The engines' clients are large, and no other suite needs them.
  const { timeBareContainer } = await import("../servers/bare-container.ts");
  const image = IMAGES.project;
  const settings = { dataDir: scratch(), image, isolationNeeded: true, kubernetes: { podTemplate: {} } };
  const backend = await chooseEngine(engine, { ...settings, ...engineConfig(engine) });
  afterSuite(() => backend.close?.());
  const { backend: local } = await chooseBackend("auto", "deny");
  const ways = [
    () => timeFirstProgram(local),
    () => timeBareContainer(engine, image),
    () => timeFirstProgram(backend),
  ];
  return (await inTurns(ways, (way) => sleep(BETWEEN_STARTS).then(way))).map(median);
}

/** With what a worker's has: a workspace, a home, Node, and a port that leads out. */
async function timeFirstProgram(backend: Backend): Promise<number> {
  const [cwd, home, temp] = [scratch(), scratch(), scratch()];
  const command = { program: process.execPath, cwd, files: [], searchPath: "" };
  const files = { own: [home, temp], swappable: cwd, write: [], read: [], hide: [], command, temp };
  const start = performance.now();
  const environment = await backend.open({
    files,
    cwd,
    variables: { HOME: home },
    ports: [3128],
    owner: home,
  });
  try {
    const { exitCode, stderr } = await finish(await environment.start(["/bin/sh", "-c", ":"]), {});
    if (exitCode !== 0) throw new Error(stderr);
    return performance.now() - start;
  } finally {
    await environment.kill();
  }
}

function withEngine(): string[] {
  return ["env", ...Object.entries(ENGINE_VARIABLES).map((pair) => pair.join("="))];
}

function milliseconds(value: number): string {
  return figure(value, " ms");
}
