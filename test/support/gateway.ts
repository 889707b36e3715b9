import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished, vi } from "vitest";
import { ENGINE_VARIABLES, engineConfig } from "./engines/engine.ts";
import { folderWith } from "./folder.ts";

export const CLI = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const SCRIPTED = fileURLToPath(new URL("./agents/scripted.mjs", import.meta.url));

/** The config of test/support/agents/scripted.mjs. */
export function scripted({ env = {}, pool = {}, ...rest } = {}) {
  return { command: process.execPath, args: [SCRIPTED], env, pool: { warm: 0, ...pool }, ...rest };
}

export function isScripted({ args }) {
  return args?.[0] === SCRIPTED;
}

/** An empty folder that is removed when the test ends. */
export function scratch() {
  return folderWith();
}

/** Waits until the check stops throwing, and gives its value. */
export function until(check, timeout = 20_000) {
  return vi.waitFor(check, { timeout, interval: 20 });
}

/**
 * Runs `acp-gateway serve` as a real process, until the test ends. The config's defaults are the mock
 * and the scripted agent (the default one), no sandbox, and scratch folders. Prefer `sharedGateway`, which is
 * far cheaper.
 */
export async function serve(config = {}, { env = {}, folder = scratch(), args = [] } = {}) {
  const gateway = new GatewayProcess(folder, env, args);
  gateway.configure(config);
  onTestFinished(() => gateway.dispose());
  await gateway.start();
  return gateway;
}

export class GatewayProcess {
  url = "";
  stdout = "";
  stderr = "";

  constructor(folder, env, args) {
    /** Holds its config, data and HOME. */
    this.root = folder;
    /** For the test's own files. */
    this.folder = folder;
    this.env = env;
    this.args = args;
    this.configFile = join(folder, "gateway.yaml");
    this.dataDir = join(folder, "data");
    /** The workspace of a lone user. With several, each has `workspaces/<name>` in `folder`. */
    this.workspace = join(folder, "workspace");
    for (const name of ["workspace", "home"]) mkdirSync(join(folder, name), { recursive: true });
  }

  get pid() {
    return this.child.pid;
  }

  get isRunning() {
    return this.child?.exitCode === null && this.child.signalCode === null;
  }

  /** The name under which the gateway knows a user of the test's config. */
  nameOf(name) {
    return name;
  }

  /** Its JSON log lines so far. */
  get logs() {
    const lines = this.stderr.split("\n").slice(0, -1);
    return lines.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line));
  }

  configure(config) {
    // Another node in the same folder may be reading it.
    writeFileSync(`${this.configFile}.new`, JSON.stringify(this.complete(config), null, 2));
    renameSync(`${this.configFile}.new`, this.configFile);
  }

  complete(config) {
    const hasSeveralUsers =
      config.auth?.oidc || new Set(config.auth?.tokens?.map(({ name }) => name)).size > 1;
    const defaults = {
      dataDir: this.dataDir,
      workspace: hasSeveralUsers ? join(this.folder, "workspaces/{user}") : this.workspace,
      sandbox: "off",
      agents: { scripted: scripted(), mock: { preset: "mock", pool: { warm: 0 } } },
    };
    return { ...defaults, ...engineConfig(config.sandbox), ...config };
  }

  /** After a stop, it starts again on the same port and data. */
  async start() {
    const port = this.url ? new URL(this.url).port : "0";
    const env = { PATH: process.env.PATH, HOME: join(this.root, "home"), ...ENGINE_VARIABLES, ...this.env };
    const args = [CLI, "serve", "--config", this.configFile, "--port", port, ...this.args];
    const child = spawn(process.execPath, args, { env, cwd: this.root });
    this.child = child;
    // Not "exit", which can come before the last of its log.
    this.exited = once(child, "close");
    this.stdout = "";
    child.stderr.setEncoding("utf8").on("data", (text) => {
      this.stderr += text;
    });
    this.url = await new Promise((resolve, reject) => {
      child.stdout.setEncoding("utf8").on("data", (text) => {
        this.stdout += text;
        const url = /listening on (\S+)\n/.exec(this.stdout)?.[1];
        if (url) resolve(url);
      });
      child.once("close", (code) => reject(new Error(`The gateway exited with ${code}:\n${this.stderr}`)));
    });
  }

  /** Gives the exit code. */
  async stop(signal = "SIGTERM") {
    this.child.kill(signal);
    return (await this.exited)[0];
  }

  async restart(signal = "SIGTERM") {
    await this.stop(signal);
    await this.start();
  }

  /** Gives the log line that says how the reload went. */
  async reload(config) {
    if (config) this.configure(config);
    const reports = () => this.logs.filter(({ msg }) => /^config (not )?reloaded/.test(msg));
    const before = reports().length;
    this.child.kill("SIGHUP");
    await vi.waitUntil(() => reports().length > before, { timeout: 20_000, interval: 20 });
    return reports().at(-1);
  }

  /** `fetch` from this gateway. A `json` is sent as a POST. */
  fetch(path, { token = this.token, json, headers, ...init } = {}) {
    return fetch(this.url + path, {
      ...(json !== undefined && { method: "POST", body: JSON.stringify(json) }),
      headers: {
        ...(json !== undefined && { "content-type": "application/json" }),
        ...(token && { authorization: `Bearer ${token}` }),
        ...headers,
      },
      ...init,
    });
  }

  async dispose() {
    const { child } = this;
    if (this.isRunning) {
      // Two signals, so that it does not wait for running turns.
      child.kill("SIGCONT");
      child.kill("SIGTERM");
      await this.stop("SIGINT");
    } else if (child.exitCode && this.url)
      throw new Error(`The gateway crashed:\n${this.stderr.slice(-4000)}`);
    this.expectNoFaults();
  }

  expectNoFaults() {
    const faults = this.logs.filter(({ msg }) => msg === "internal fault").map(({ stack }) => stack);
    if (faults.length > 0) throw new Error(`The gateway had a fault:\n${faults.join("\n")}`);
  }
}
