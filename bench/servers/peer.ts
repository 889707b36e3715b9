import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../../test/support/system-programs.ts";
import type { Program } from "../clients/transports.ts";
import type { Server } from "./gateway.ts";
import { afterSuite, scratch } from "./scratch.ts";

const BINARY = resolve(
  `bench/peer/node_modules/@sandbox-agent/cli-${process.platform}-${process.arch}/bin/sandbox-agent`,
);
const START_TRIES = 200;

/** Sandbox Agent, with this program in the place of its agent `mock`. */
export async function startPeer({ command, args, env }: Program): Promise<Server> {
  const home = scratch();
  const programs = join(home, ".local/share/sandbox-agent/bin/agent_processes");
  mkdirSync(programs, { recursive: true });
  const words = [command, ...args].map((word) => `'${word.replaceAll("'", `'\\''`)}'`);
  writeFileSync(join(programs, "mock-acp"), `#!/bin/sh\nexec ${words.join(" ")}\n`, { mode: 0o755 });

  // Its package leaves this to an install script.
  chmodSync(BINARY, 0o755);
  const port = await freePort();
  const flags = ["--no-telemetry", "--no-token", "--host", "127.0.0.1", "--port", String(port)];
  const child = spawn(BINARY, ["server", ...flags], {
    env: { PATH: process.env.PATH, ...env, HOME: home, SANDBOX_AGENT_REQUIRE_PREINSTALL: "1" },
    cwd: home,
    stdio: "ignore",
    detached: true,
  });
  const exited = once(child, "exit");
  const stop = async () => {
    if (child.exitCode === null && child.signalCode === null) process.kill(-Number(child.pid), "SIGKILL");
    await exited;
  };
  afterSuite(stop);
  const url = `http://127.0.0.1:${port}`;
  for (let tries = 0; tries < START_TRIES; tries++, await sleep(50)) {
    if (await fetch(`${url}/v1/health`).catch(() => false))
      return { url, pid: Number(child.pid), cwd: home, stop };
  }
  throw new Error("Sandbox Agent did not start.");
}
