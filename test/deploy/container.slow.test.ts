import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { mapValues } from "../../src/config/source.ts";
import { choose, connect, refusal } from "../support/clients/client.ts";
import { folderWith } from "../support/folder.ts";
import { until } from "../support/gateway.ts";
import { MODEL_KEY, realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { downloads } from "../support/servers/downloads.ts";
import { startModel } from "../support/servers/model.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";
import { freePort, systemProgram } from "../support/system-programs.ts";
import { totalOf } from "../support/usage-rows.ts";
import { TOKENS } from "../support/users.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const BASE = "localhost/acp-gateway-base";
const IMAGE = "localhost/acp-gateway-test";
const AGENTS = ["gemini", "claude", "codex"];

// CI's machine has no systemd, cgroups that crun refuses, low limits, and no bridge network.
const ENGINE = ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"];
const MACHINE = ["--network", "host", "--ulimit", "nofile=8192:8192", "--ulimit", "nproc=8192:8192"];

/** As docs/deploy.md gives them. */
const TEAM_OPTIONS = [
  ...readFileSync(`${ROOT}docs/deploy.md`, "utf8").matchAll(/(--security-opt) (\w+=\S+)/g),
].flatMap(([, flag, value]) => [flag, value.replace("deploy/", `${ROOT}deploy/`)]);

const podman = async (...args) => (await execa("podman", [...ENGINE, ...args], { stdin: "ignore" })).stdout;

async function canBuild() {
  if (!systemProgram("podman")) return false;
  if (
    await podman("image", "exists", BASE).then(
      () => true,
      () => false,
    )
  )
    return true;
  if (process.env.CI) throw new Error(`There is no image ${BASE}, and CI may not skip its test.`);
  console.warn(`SKIPPED: the container's test, which needs the image ${BASE}. .ci/make-base-image makes it.`);
  return false;
}

/**
 * Runs the image as docs/deploy.md says, but on the host's loopback, where the model's stub is.
 * It shares the volumes of its `sibling`.
 */
async function runContainer(env, { volumes = [], sibling, options = [] } = {}) {
  const name = `acp-gateway-test-${randomUUID()}`;
  const stem = sibling?.name ?? name;
  const port = await freePort();
  const variables = { ...env, ACP_GATEWAY_HOST: "127.0.0.1", ACP_GATEWAY_PORT: port };
  onTestFinished(async () => {
    await podman("rm", "--force", "--ignore", "--time", "0", name);
    await podman("volume", "rm", "--force", `${name}-data`, `${name}-workspace`);
  });
  const start = async () => {
    await podman(
      ...[
        "run",
        "--detach",
        "--replace",
        "--name",
        name,
        "--cap-drop",
        "ALL",
        "--stop-timeout",
        "45",
        ...MACHINE,
        ...options,
      ],
      ...Object.entries(variables).flatMap(([key, value]) => ["--env", `${key}=${value}`]),
      ...volumes.flatMap((volume) => ["--volume", volume]),
      ...["--volume", `${stem}-data:/data`, "--volume", `${stem}-workspace:/workspace`, IMAGE],
    );
    await until(() => fetch(`http://127.0.0.1:${port}/v2/health`), 60_000);
  };
  await start();
  const shell = (script) => podman("exec", name, "sh", "-ec", script);
  return { name, url: `http://127.0.0.1:${port}`, start, shell };
}

/** Each agent has a user, whose name and token are the agent's name. */
function runWithEachAgent(model, { policy, budget, database }, sibling = undefined) {
  // The image has Gemini. The other two are lent to it.
  const PATH = "/usr/local/bin:/usr/bin:/bin:/opt/programs/node_modules/.bin";
  const agents = mapValues(realAgents(model), (agent) => ({ ...agent, env: { ...agent.env, PATH } }));
  const auth = { tokens: AGENTS.map((name) => ({ name, token: name, budget })) };
  const config = JSON.stringify({ agents, auth, policy, database }).replaceAll(MODEL_KEY, `\${KEY}`);
  const volumes = [
    `${folderWith({ "gateway.yaml": config })}/gateway.yaml:/config/gateway.yaml:ro`,
    `${ROOT}test/programs/node_modules:/opt/programs/node_modules:ro`,
  ];
  return runContainer({ KEY: MODEL_KEY }, { volumes, sibling, options: TEAM_OPTIONS });
}

async function promptAs(container, agent, text) {
  const handlers = { requestPermission: async (request) => choose("allow_once")(request) };
  const client = await connect(container, { token: agent, agent, handlers });
  return client.prompt(await client.newSession(), text);
}

const hasPodman = await canBuild();
beforeAll(() => hasPodman && execa(`${ROOT}.ci/make-gateway-image`).then(() => {}), 20 * 60_000);

test.runIf(hasPodman)(
  "in the image, with no capabilities, Gemini edits and commits with approval, and goes on after a restart",
  { timeout: 5 * 60_000 },
  async () => {
    const model = await startModel();
    const token = randomUUID();
    const container = await runContainer({
      ACP_GATEWAY_TOKEN: token,
      GEMINI_API_KEY: MODEL_KEY,
      GOOGLE_GEMINI_BASE_URL: model.url,
    });
    await podman("healthcheck", "run", container.name);
    expect(await container.shell("id -u; grep CapBnd /proc/1/status")).toMatch(/^1000\nCapBnd:\s0+$/);
    expect(await container.shell("ssh -V 2>&1; git lfs version")).toMatch(/^OpenSSH.*\ngit-lfs/);
    await container.shell("git init -q .; echo before > notes.txt; echo decoy > /data/gateway/decoy");

    const asked = [];
    const requestPermission = async (request) => {
      asked.push(request.toolCall.kind);
      return choose("allow_once")(request);
    };
    const join = () => connect(container, { token, handlers: { requestPermission } });
    const first = await join();
    const sessionId = await first.newSession({ cwd: "/workspace" });
    // Naming a model skips the call that chooses one.
    await first.acp.unstableSetSessionModel({ sessionId, modelId: "gemini-2.5-pro" });
    model.answer(
      { tool: { name: "write_file", args: { file_path: "notes.txt", content: "after\n" } } },
      runCommand.gemini("git add -A && git commit -m First"),
      { text: ["Committed."] },
    );
    expect(await first.prompt(sessionId, "Remember the word heliotrope")).toMatchObject({
      stopReason: "end_turn",
      text: expect.stringContaining("Committed."),
    });
    expect(asked).toEqual(["edit", "execute"]);
    expect(await container.shell("git show HEAD:notes.txt")).toBe("after");

    await podman("stop", container.name);
    expect(await podman("inspect", "--format", "{{.State.ExitCode}}", container.name)).toBe("0");
    // A new container, so that only the volumes carry over.
    await container.start();

    const second = await join();
    await second.load(sessionId, { cwd: "/workspace" });
    expect(second.text(sessionId)).toContain("Committed.");
    const before = model.requests.length;
    model.answer(runCommand.gemini("cp /data/gateway/decoy .; git commit --allow-empty -m Second"));
    expect(await second.prompt(sessionId, "Go on")).toMatchObject({ stopReason: "end_turn" });
    expect(model.requests[before]).toContain("heliotrope");
    expect(await container.shell("git log --format='%s by %an'; ls")).toBe(
      "Second by local\nFirst by local\nnotes.txt",
    );
  },
);

test.runIf(hasPodman)(
  "in the image, each agent reaches only the allowed hosts, and never holds the key",
  { timeout: 5 * 60_000 },
  async () => {
    const model = await startModel();
    const { policy, script, report, refused } = await downloads();
    const container = await runWithEachAgent(model, { policy });
    const search =
      'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen.txt 2>&-; grep -rsh stub-model "$HOME" /config /data >> seen.txt';

    for (const agent of AGENTS) {
      const handlers = { requestPermission: async (request) => choose("allow_once")(request) };
      const client = await connect(container, { token: agent, agent, handlers });
      const sessionId = await client.newSession();
      const inWorkspace = (line) => container.shell(`cd workspaces/${agent}; ${line}`);
      await inWorkspace(`echo ${btoa(`${search}\n${script}`)} | base64 -d > try.sh`);
      model.answer(runCommand[agent]("sh try.sh"));
      await client.prompt(sessionId, "Try them");
      await until(async () => expect(await inWorkspace("cat report.txt"), agent).toMatch(report));
      const seen = await inWorkspace("cat seen.txt");
      expect(seen).toContain("HTTPS_PROXY=");
      expect(seen).not.toContain(MODEL_KEY);
      expect(model.callers.at(-1).key).toContain(MODEL_KEY);
    }
    expect(refused.requests).toEqual([]);
  },
);

test.runIf(hasPodman)(
  "in the image, a budget ends each agent's looping turn and holds after a restart, and usage equals the stub's",
  { timeout: 5 * 60_000 },
  async () => {
    const model = await startModel();
    const container = await runWithEachAgent(model, { budget: { tokens: 15_000, per: "month" } });
    const tokens = { input: 5000, output: 300 };
    const expectRefusal = (agent) =>
      expect(promptAs(container, agent, "Loop"), agent).rejects.toMatchObject(refusal("budget_exceeded"));

    for (const agent of AGENTS) {
      const before = model.served.length;
      model.answer(...[1, 2, 3].map((step) => ({ ...runCommand[agent](`touch step-${step}`), tokens })));
      await expectRefusal(agent);
      await until(async () => {
        const usage = await fetch(`${container.url}/v2/usage`, {
          headers: { authorization: `Bearer ${agent}` },
        });
        expect((await usage.json()).rows, agent).toMatchObject([totalOf(model.served.slice(before))]);
      });
    }
    expect(model.requests).toHaveLength(3 * AGENTS.length);

    await podman("stop", container.name);
    await container.start();
    for (const agent of AGENTS) await expectRefusal(agent);
    expect(model.requests).toHaveLength(3 * AGENTS.length);
  },
);

test.runIf(hasPodman && hasPostgres)(
  "what each agent spends in one container ends its loop in another, also after a restart",
  { timeout: 5 * 60_000 },
  async () => {
    const [model, postgres] = [await startModel(), await startPostgres()];
    onTestFinished(() => postgres.remove());
    const config = { database: await postgres.createDatabase(), budget: { tokens: 15_000, per: "month" } };
    const first = await runWithEachAgent(model, config);
    const second = await runWithEachAgent(model, config, first);
    const tokens = { input: 5000, output: 300 };
    const expectRefusal = (container, agent) =>
      expect(promptAs(container, agent, "Loop"), agent).rejects.toMatchObject(refusal("budget_exceeded"));

    for (const agent of AGENTS) {
      const loop = [1, 2].map((step) => ({ ...runCommand[agent](`touch step-${step}`), tokens }));
      model.answer({ text: ["Hello."], tokens }, ...loop);
      expect(await promptAs(first, agent, "Hello"), agent).toMatchObject({ stopReason: "end_turn" });
      await expectRefusal(second, agent);
    }
    expect(model.requests).toHaveLength(3 * AGENTS.length);

    await podman("stop", first.name, second.name);
    await first.start();
    for (const agent of AGENTS) await expectRefusal(first, agent);
    expect(model.requests).toHaveLength(3 * AGENTS.length);
  },
);

test.runIf(hasPodman)(
  "in the image, a team starts only with the options that keep its users apart",
  async () => {
    const config = JSON.stringify({ auth: { tokens: TOKENS }, agents: { mock: {} } });
    const volume = `${folderWith({ "gateway.yaml": config })}/gateway.yaml:/config/gateway.yaml:ro`;
    const check = (...options) =>
      podman("run", "--rm", "--cap-drop", "ALL", "--volume", volume, ...MACHINE, ...options, IMAGE, "check");
    await expect(check()).rejects.toThrow(/only bubblewrap keeps their agents apart.*docs\/deploy.md/s);
    expect(await check(...TEAM_OPTIONS)).toMatch(/sandbox: bubblewrap.*mock +works.*policy.network: allow/s);
  },
);

test.runIf(hasPodman)(
  "under a profile that forbids namespaces, as Docker's does, the refusal names the fix",
  async () => {
    const profile = {
      defaultAction: "SCMP_ACT_ALLOW",
      syscalls: [{ names: ["unshare"], action: "SCMP_ACT_ERRNO" }],
    };
    const folder = folderWith({
      "seccomp.json": JSON.stringify(profile),
      "gateway.yaml": "policy: { network: ask }",
    });
    const options = [
      "--security-opt",
      `seccomp=${folder}/seccomp.json`,
      "--volume",
      `${folder}/gateway.yaml:/config/gateway.yaml:ro`,
    ];
    await expect(podman("run", "--rm", ...MACHINE, ...options, IMAGE, "check")).rejects.toThrow(
      /unshare failed: Operation not permitted.*the profile that docs\/deploy.md names/s,
    );
  },
);
