import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import type { Program } from "../clients/transports.ts";
import { afterSuite, scratch } from "./scratch.ts";

export const LOAD_AGENT: Program = {
  command: process.execPath,
  args: [fileURLToPath(new URL("../agent.js", import.meta.url))],
  env: {},
};

export interface Server {
  url: string;
  pid: number;
  /** The folder for sessions. */
  cwd: string;
  stop(): Promise<void>;
}

/** The built gateway with its defaults (log, policy, sandbox), and the load agent as `load`. */
export async function startGateway(config: object = {}, folder = scratch()): Promise<Server> {
  const cwd = join(folder, "workspace");
  const [file, log, home] = ["gateway.yaml", "log", "home"].map((name) => join(folder, name)) as [
    string,
    string,
    string,
  ];
  for (const needed of [cwd, home]) mkdirSync(needed, { recursive: true });
  const agents = { load: { ...LOAD_AGENT, pool: { sessionsPerProcess: 250, maxProcesses: 8 } } };
  writeFileSync(file, JSON.stringify({ port: 0, dataDir: "data", workspace: cwd, agents, ...config }));
  const child = spawn(process.execPath, [resolve("dist/cli/main.js"), "serve", "--config", file], {
    env: { PATH: process.env.PATH, HOME: home, NODE_OPTIONS: process.env.BENCH_NODE_OPTIONS },
    stdio: ["ignore", "pipe", openSync(log, "a")],
  });
  const exited = once(child, "exit");
  const stop = async () => void (child.kill() && (await exited));
  afterSuite(stop);
  const [greeting] = await Promise.race([once(child.stdout as Readable, "data"), exited]);
  const url = /listening on (\S+)/.exec(String(greeting))?.[1];
  if (!url) throw new Error(`The gateway did not start:\n${readFileSync(log, "utf8")}`);
  return { url, pid: Number(child.pid), cwd, stop };
}
