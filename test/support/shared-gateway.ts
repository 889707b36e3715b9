import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { ENGINE, engineConfig } from "./engines/engine.ts";
import { newFolder, removeFolder } from "./folder.ts";
import { GatewayProcess, isScripted, scratch, scripted } from "./gateway.ts";
import { onWorkerEnd } from "./vitest-worker.ts";

/*
 * A boot costs over a second of CPU, and a reload almost none. So the tests of a worker take turns on one
 * process, which a reload gives each test's config and users. When a test ends, its users, agents and sessions
 * are removed. Only the audit log, usage, runs, the metrics, the gateway's HOME and each preset's answer to
 * `initialize` carry over.
 */

/** The config between tests. With none of a test's agents in it, their pools and breakers go. */
const VACANT = {
  auth: { tokens: [{ name: "cleaner", token: "cleaner", admin: true }] },
  agents: { vacant: scripted() },
};

const single = shareGateways(1);
onWorkerEnd(single.discard);

/**
 * Like `serve`, on the shared process. A config with no `auth` gets a lone admin, whose token the clients
 * in this folder send unless they are given another. Use `serve` to test the start itself, the environment, the
 * data folder, a gateway with no token, or totals such as the metrics.
 */
export async function sharedGateway(config = {}, { folder } = {}) {
  return (await single.lend(config, folder))[0];
}

/** `lend` gives a test this many processes, all with one config. They run until `discard`. */
export function shareGateways(count, fixedConfig = {}) {
  let nodes = [];
  let tests = 0;
  let isLent = false;

  /** With no test's config, so that the first test meets the same gateway as any other. */
  async function boot() {
    const root = newFolder();
    nodes = Array.from({ length: count }, () => new SharedProcess(root, fixedConfig));
    nodes[0].configure(VACANT);
    await Promise.all(nodes.map((node) => node.start()));
  }

  async function discard() {
    const old = nodes;
    nodes = [];
    try {
      await Promise.all(old.map((node) => node.dispose()));
    } finally {
      if (old[0]) await removeFolder(old[0].root);
    }
  }

  async function takeBack({ task }) {
    isLent = false;
    // The next test should not inherit whatever made this one fail.
    if (task.result?.state === "fail" || !nodes.every((node) => node.isRunning)) return discard();
    try {
      await configureAll(VACANT);
      await nodes[0].deleteSessions();
      for (const node of nodes) node.expectNoFaults();
    } catch (error) {
      await discard();
      throw error;
    }
  }

  async function configureAll(config) {
    nodes[0].configure(config);
    await Promise.all(
      nodes.map(async (node) => {
        const { msg, reason } = await node.reload();
        if (msg !== "config reloaded") throw new Error(`The gateway refused the config: ${reason}`);
      }),
    );
  }

  async function lend(config = {}, folder = scratch()) {
    if (isLent) throw new Error("This test has the shared gateway already. Start a second one with `serve`.");
    isLent = true;
    onTestFinished(takeBack);
    if (nodes.length === 0) await boot();
    tests++;
    for (const node of nodes) node.assign(tests, folder, config);
    await configureAll(config);
    return nodes;
  }

  return { lend, discard };
}

class SharedProcess extends GatewayProcess {
  number = 0;

  constructor(root, fixedConfig) {
    super(root, {}, []);
    this.fixedConfig = fixedConfig;
  }

  assign(number, folder, config) {
    // A line that came between two tests is still checked.
    this.expectNoFaults();
    this.stderr = this.stderr.slice(this.stderr.lastIndexOf("\n") + 1);
    this.number = number;
    /** An admin also sees the runs of earlier tests. */
    this.lentAt = new Date().toISOString();
    this.token = config.auth ? undefined : `token-of-test-${number}`;
    this.folder = folder;
    this.workspace = join(folder, "workspace");
    mkdirSync(this.workspace, { recursive: true });
  }

  /** Each test's users are new to the process, so a name in its config gets the test's number. */
  nameOf(name) {
    return `${name}-${this.number}`;
  }

  complete(config) {
    const { auth = { tokens: [{ name: "local", token: this.token, admin: true }] } } = config;
    const tokens = auth.tokens?.map((entry) => ({ ...entry, name: this.nameOf(entry.name) }));
    // A reload cannot change where pods dial it.
    const { nodeUrl } = engineConfig(ENGINE);
    const whole = super.complete({ nodeUrl, ...this.fixedConfig, ...config, auth: { ...auth, tokens } });
    // The gateway remembers each command line's answer to `initialize`, and a scripted agent's depends on its test.
    const marked = (agent) =>
      isScripted(agent) ? { ...agent, args: [...agent.args, `test-${this.number}`] } : agent;
    const agents = Object.entries(whole.agents).map(([name, agent]) => [name, marked(agent)]);
    return { ...whole, agents: Object.fromEntries(agents) };
  }

  async deleteSessions() {
    const token = "cleaner";
    for (;;) {
      const { sessions } = await (await this.fetch("/v2/sessions", { token })).json();
      if (sessions.length === 0) return;
      await Promise.all(
        sessions.map(async ({ id }) => {
          const response = await this.fetch(`/v2/sessions/${id}`, { token, method: "DELETE" });
          // The test's own delete, or its retention, may have been first.
          expect([204, 404], await response.text()).toContain(response.status);
        }),
      );
    }
  }
}
