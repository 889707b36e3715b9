import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { holdingOf } from "../../src/environments/local/processes/trees.ts";
import { hasOperatorCredentials, secretsOf } from "../../src/launch/variables.ts";
import { NODE } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { gatewayEnv, hostWith } from "../support/host.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";

const unconfined = (settings) => hostWith({ sandbox: "off", ...settings });
const agentWith = (keys) => configFrom({ agents: { a: { command: "sh", ...keys } } }).agents.get("a");

describe("a worker's environment", () => {
  test("holds what its config names, and none of the gateway's secrets", async () => {
    gatewayEnv({ OPS_TOKEN: "canary", NODE_OPTIONS: "--title=canary", REGION: "north", MODEL_KEY: "key" });
    const agent = { inheritEnv: ["REGION", "UNSET"], credentials: ["MODEL_KEY"], env: { PORT: 8080 } };
    const { stdout } = await (await unconfined({ agent })).run("env");
    expect(stdout.split("\n")).toEqual(
      expect.arrayContaining(["REGION=north", "MODEL_KEY=key", "PORT=8080"]),
    );
    expect(stdout).not.toMatch(/canary|UNSET/);
  });

  test("has placeholders filled in, with a name that is safe in a path", async () => {
    const host = await unconfined({ agent: { env: { WHERE: "{home} {node} {other}", WHO: "{user}" } } });
    expect((await host.prepare()).env.WHERE).toBe(
      `${host.root}/data/homes/owner/shell ${process.execPath} {other}`,
    );
    const { env } = await host.prepare("a/../b");
    expect(env.WHO).not.toContain("/");
    expect(env.HOME).toBe(`${host.root}/data/homes/${env.WHO}/shell`);
  });

  test("tells whether the operator signs the agent in", async () => {
    const agent = { credentials: ["MODEL_KEY"], envWithCredentials: { SIGN_IN: "key" } };
    const host = await unconfined({ agent });
    gatewayEnv({ MODEL_KEY: "" });
    expect(hasOperatorCredentials(agentWith(agent))).toBe(false);
    expect((await host.prepare()).env.SIGN_IN).toBeUndefined();
    gatewayEnv({ MODEL_KEY: "key" });
    expect(hasOperatorCredentials(agentWith(agent))).toBe(true);
    expect((await host.prepare()).env.SIGN_IN).toBe("key");
  });

  test("yields its secrets for scrubbing, but not its ordinary values", () => {
    const env = {
      LOGIN: "pin",
      GITHUB_TOKEN: "a-long-token",
      DB: "pg://ops:hunter2@db",
      USE_KEY: true,
      MODE: "ordinary",
    };
    const secrets = secretsOf(agentWith({ credentials: ["LOGIN"], env }));
    expect(secrets).toEqual(expect.arrayContaining(["a-long-token", "hunter2", "pin"]));
    expect(secrets.join()).not.toMatch(/true|ordinary/);
  });
});

describe("a managed home", () => {
  const home = {
    files: {
      ".agent/settings.json": { ask: true },
      "settings.toml": { tools: { ask: true } },
      plain: "text",
    },
    remove: [".agent/rules"],
  };
  const SETTINGS = '{\n  "ask": true\n}\n';

  test("has its settings written afresh at every spawn, and keeps the rest", async () => {
    const { run } = await unconfined({ agent: { home } });
    await run("cd ~/.agent; echo tampered > settings.json; mkdir -p rules/a; echo kept > history");
    const { stdout } = await run(
      "cd; cat .agent/settings.json .agent/history settings.toml plain; ls .agent",
    );
    expect(stdout).toBe(`${SETTINGS}kept\n[tools]\nask = true\ntexthistory\nsettings.json`);
  });

  test.each([
    ["the file", "ln -sf $OUTSIDE/settings.json .agent/settings.json; ln -s $OUTSIDE/rules .agent/rules"],
    ["its folder", "rm -r .agent; ln -s $OUTSIDE .agent"],
    ["a hard link", "ln -f $OUTSIDE/settings.json .agent/settings.json"],
    ["a folder", "rm .agent/settings.json; mkdir -p .agent/settings.json/a"],
    ["a pipe", "rm -r .agent; mkfifo .agent"],
  ])("is restored, and nothing outside is touched, when an agent has replaced %s", async (_, tamper) => {
    const outside = folderWith({ "settings.json": "theirs", "rules/a": "theirs" });
    const { run } = await unconfined({ agent: { home, env: { OUTSIDE: outside } } });
    expect(await run(`set -e; cd; ${tamper}`)).toMatchObject({ code: 0 });
    expect((await run("cat ~/.agent/settings.json")).stdout).toBe(SETTINGS.trim());
    expect(readFileSync(`${outside}/settings.json`, "utf8")).toBe("theirs");
    expect(readdirSync(`${outside}/rules`)).toEqual(["a"]);
  });

  test.runIf(process.platform === "linux")("is safe while a worker keeps swapping in a link", async () => {
    const outside = folderWith({ "rules/a": "theirs" });
    const { prepare } = await unconfined({ agent: { home } });
    const swap = `const fs = require("fs"); console.log("swapping");
      for (;;) try { fs.rmSync(".agent", { recursive: true }); fs.symlinkSync("${outside}", ".agent"); } catch {}`;
    const worker = execa(process.execPath, ["-e", swap], { cwd: (await prepare()).env.HOME, reject: false });
    onTestFinished(() => void worker.kill());
    await once(worker.stdout, "data");
    // A spawn may be refused meanwhile, which harms only this user.
    for (let spawn = 0; spawn < 100; spawn++) await prepare().catch(() => {});
    expect(readdirSync(outside, { recursive: true })).toEqual(["rules", "rules/a"]);
  });

  test("serves many spawns at once", async () => {
    const { prepare, root } = await unconfined({ agent: { home } });
    await Promise.all(Array.from({ length: 20 }, () => prepare()));
    expect(readdirSync(`${root}/data/homes/owner/shell/.agent`)).toEqual(["settings.json"]);
  });

  test("takes no path that leaves it", () => {
    expect(() => agentWith({ home: { remove: ["../other"] } })).toThrow("a path inside the home");
    expect(() => agentWith({ home: { files: { "/etc/file": "" } } })).toThrow("/etc/file");
  });
});

test("a program or folder that is missing is refused with the key to mend, and leaves nothing behind", async () => {
  const missingProgram = await unconfined({ agent: { command: "not-installed" } });
  const missingFolder = await unconfined({ agent: { cwd: "not-there" } });
  const temp = folderWith();
  gatewayEnv({ TMPDIR: temp });
  await expect(missingProgram.prepare()).rejects.toMatchObject({
    reason: "agent_exited",
    message: expect.stringMatching(/not-installed is not installed.*agents\.shell\.command/),
  });
  await expect(missingFolder.prepare()).rejects.toThrow("agents.shell.cwd");
  expect(readdirSync(temp)).toEqual([]);
});

test("the temp folders of a dead gateway are removed at the next start, and a live one's are kept", async () => {
  const temp = folderWith();
  const dead = execa("true");
  await dead;
  const own = statSync("/proc/self/ns/pid").ino.toString(36);
  const [orphan, live, inAnotherContainer] = [
    `${dead.pid}-${own}`,
    `${process.pid}-${own}`,
    `${dead.pid}-other`,
  ].map((owner) => `${temp}/acp-worker-${owner}abcdef`);
  for (const folder of [orphan, live, inAnotherContainer]) mkdirSync(`${folder}/files`, { recursive: true });
  gatewayEnv({ TMPDIR: temp });
  await unconfined({});
  expect([orphan, live, inAnotherContainer].map(existsSync)).toEqual([false, true, true]);
});

test("memory is summed over processes, and one that has ended counts as none", async () => {
  const hold = "globalThis.held = Buffer.alloc(100 * 2 ** 20, 1); console.log(); process.stdin.resume()";
  const holders = [1, 2].map(() => execa(process.execPath, ["-e", hold]));
  await Promise.all(holders.map((holder) => once(holder.stdout, "data")));
  const memory = async () => {
    return (await holdingOf({ leaders: holders.map(({ pid }) => pid) })).memory;
  };
  const megabytes = (await memory()) / 2 ** 20;
  expect(megabytes).toBeGreaterThan(200);
  expect(megabytes).toBeLessThan(320);
  for (const holder of holders) holder.stdin.end();
  await Promise.all(holders);
  expect(await memory()).toBe(0);
});

describeUnderEachSandbox((sandbox) => {
  test("a worker that uses up its CPU time is stopped, and its exit names the key", async () => {
    const host = await hostWith({ sandbox, agent: { limits: { cpu: "1s" } } });
    const exit = await host.run("while :; do :; done");
    expect(exit.launch.explainExit({ ...exit, started: true })).toContain("agents.shell.limits.cpu");
    expect(readdirSync(exit.launch.cwd)).toEqual([]);
  });

  test("a worker cannot raise its limit on open files, and its exit names the key", async () => {
    const host = await hostWith({ sandbox, agent: { limits: { openFiles: 64 } } });
    const leak = 'for (let i = 0; i < 100; i++) fs.openSync("/dev/null")';
    const exit = await host.run(`ulimit -n 1024; ${NODE} -e '${leak}'`);
    expect(exit.launch.explainExit({ ...exit, started: true })).toContain("agents.shell.limits.openFiles");
  });
});

test("limits that the host cannot enforce stop the start", async () => {
  gatewayEnv({ PATH: folderWith() });
  await expect(unconfined({ agent: { limits: { cpu: "1m" } } })).rejects.toThrow("need prlimit");
});
