import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { permissionRequests } from "../fixtures/permission-requests.ts";
import { choose, connect, refusal, report, script } from "../support/clients/client.ts";
import { folderWith } from "../support/folder.ts";
import { CLI, scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const EXAMPLE = {
  default: "ask",
  rules: [
    { kind: "execute", command: "npm test*", action: "allow" },
    { kind: "edit", path: "src/**", action: "allow" },
    { kind: "fetch", action: "deny" },
  ],
  sensitivePaths: ["**/secrets/**"],
};

/** A client with files and a terminal, whose person gives the same answer to everything. */
async function attend(gateway, kind) {
  const asked = [];
  const done = [];
  const note = (result) => (params) => {
    done.push(params);
    return result;
  };
  const handlers = {
    requestPermission(request) {
      asked.push(request);
      return choose(kind)(request);
    },
    writeTextFile: note({}),
    readTextFile: note({ content: "" }),
    createTerminal: note({ terminalId: "t" }),
  };
  const hello = { clientCapabilities: { fs: { readTextFile: true, writeTextFile: true }, terminal: true } };
  const client = await connect(gateway, { handlers, hello });
  /** What the agent is answered, when it makes this request. */
  const agentAsks = async (sessionId, method, params) =>
    JSON.parse((await client.prompt(sessionId, script(["request", method, params]))).text);
  return { ...client, asked, done, agentAsks };
}

describe("the requests of real agents", () => {
  async function decisionsUnder(policy) {
    const gateway = await sharedGateway({ policy });
    const client = await attend(gateway, "reject_once");
    const sessionId = await client.newSession();
    const decisions = {};
    for (const [name, request] of Object.entries(
      permissionRequests(gateway.workspace, join(gateway.folder, "outside.txt")),
    )) {
      const { result } = await client.agentAsks(sessionId, "session/request_permission", request);
      const told = request.options.find(({ optionId }) => optionId === result.outcome.optionId).kind;
      decisions[name] = client.asked.pop() ? "asked" : told;
    }
    return decisions;
  }

  const expected = (editsAndCommands) => ({
    ...Object.fromEntries(
      ["gemini", "claude", "codex"].flatMap((agent) =>
        ["edit", "execute"].map((kind) => [`${agent} ${kind}`, editsAndCommands]),
      ),
    ),
    "gemini read": "asked",
    "claude read": "reject_once",
  });

  test("under the example policy, the outside read is denied and all others are asked", async () => {
    expect(await decisionsUnder(EXAMPLE)).toEqual(expected("asked"));
  });

  test("with rules that allow them, all three agents' edits and commands are allowed", async () => {
    const rules = [
      { kind: "edit", path: "*.txt", action: "allow" },
      { command: "touch *", action: "allow" },
      { command: "echo *", action: "allow" },
    ];
    expect(await decisionsUnder({ rules })).toEqual(expected("allow_once"));
  });
});

test("the gateway remembers always through a crash, for one session, until a reload denies it", async () => {
  const gateway = await sharedGateway();
  const first = await attend(gateway, "allow_always");
  const sessionId = await first.newSession();
  expect((await first.prompt(sessionId, script(["permission"]))).text).toBe("allow_once");
  await gateway.restart("SIGKILL");

  const client = await attend(gateway, "reject_once");
  const told = async (id) => (await client.prompt(id, script(["permission"]))).text;
  expect(await told(sessionId)).toBe("allow_once");
  expect(await told(await client.newSession())).toBe("reject_once");
  await gateway.reload({ policy: { rules: [{ command: "make", action: "deny" }] } });
  expect(await told(sessionId)).toBe("reject_once");
  expect(client.asked).toHaveLength(1);
});

test("an agent that skips asking reaches the client's files and terminal only through the policy", async () => {
  const gateway = await sharedGateway({ policy: EXAMPLE });
  const client = await attend(gateway, "reject_once");
  const sessionId = await client.newSession();
  const outcome = async (method, params) =>
    (await client.agentAsks(sessionId, method, params)).error?.data?.code ?? "done";
  const write = (name) =>
    outcome("fs/write_text_file", { path: join(gateway.workspace, name), content: "x" });

  expect(await write("src/a.ts")).toBe("done");
  expect(await outcome("terminal/create", { command: "npm", args: ["test"] })).toBe("done");
  expect(await write("src/secrets/a")).toBe("path_denied");
  expect(await outcome("fs/read_text_file", { path: gateway.configFile })).toBe("path_denied");
  expect(client.asked).toEqual([]);
  expect(await write("a.ts")).toBe("policy_denied");
  expect(await outcome("terminal/create", { command: "npm test; make" })).toBe("policy_denied");
  expect(client.asked).toMatchObject([
    { sessionId, toolCall: { kind: "edit" } },
    { toolCall: { title: "npm test; make" } },
  ]);
  // Nor by naming no session, or by leaving the request's id out.
  const params = { path: gateway.configFile, content: "x" };
  expect(await outcome("fs/write_text_file", { ...params, sessionId: null })).not.toBe("done");
  await client.prompt(sessionId, script(["notify", "fs/write_text_file", params]));
  expect(client.inbound.filter(({ method }) => method === "fs/write_text_file")).toHaveLength(1);
  expect(client.done).toHaveLength(2);
});

test("a request in a hidden turn is shown whole, even after an always", async () => {
  const client = await attend(await sharedGateway(), "allow_always");
  const sessionId = await client.newSession();
  const call = { sessionUpdate: "tool_call", toolCallId: "t", kind: "execute", title: "make all" };
  const options = ["allow_always", "allow_once"].map((kind) => ({ optionId: kind, name: kind, kind }));
  const steps = script(
    ["update", call],
    ["request", "session/request_permission", { toolCall: { toolCallId: "t" }, options }],
  );
  await client.prompt(sessionId, steps);
  await client.prompt(sessionId, steps, { _meta: { "acp-gateway": { hidden: "turn" } } });
  expect(client.asked.map(({ toolCall }) => toolCall.title)).toEqual(["make all", "make all"]);
});

test("no side door reaches the agent", async () => {
  const agents = { scripted: scripted({ unsafeModes: ["yolo"], blockedCommands: ["extensions"] }) };
  const gateway = await sharedGateway({ agents });
  const client = await connect(gateway);
  const { sessionId, modes } = await client.call("session/new", { cwd: "/", mcpServers: [] });
  for (const offered of [modes, (await client.load(sessionId)).modes]) {
    expect(offered.availableModes.map(({ id }) => id)).toEqual(["ask", "plan"]);
  }

  const denied = (code, method, params) =>
    expect(client.call(method, { sessionId, ...params }), method).rejects.toMatchObject(refusal(code));
  const yolo = { configId: "mode", value: "yolo" };
  await denied("policy_denied", "session/set_mode", { modeId: "yolo" });
  await denied("policy_denied", "session/set_config_option", yolo);
  await denied("policy_denied", "session/prompt", {
    prompt: [{ type: "text", text: "/extensions install x" }],
  });
  const link = { type: "resource_link", name: "config", uri: `file://${gateway.configFile}` };
  await denied("path_denied", "session/prompt", { prompt: [link] });
  const mcpServers = [{ name: "tool", command: "unlisted", args: [], env: [] }];
  for (const method of ["session/new", "session/load", "session/resume", "session/fork"]) {
    await denied("policy_denied", method, { cwd: "/", mcpServers });
    await denied("policy_denied", method, { cwd: "/", configOptions: [yolo] });
    await denied("path_denied", method, { cwd: "/", additionalDirectories: [gateway.dataDir] });
  }
  await client.acp.extNotification("session/set_mode", { sessionId, modeId: "yolo" });
  await until(() => expect(gateway.logs.at(-1)).toMatchObject({ code: "policy_denied" }));

  const agent = await report(client, sessionId);
  expect(agent).toMatchObject({ mode: "ask", prompts: [script(["report"])] });
  expect(JSON.stringify(agent.received)).not.toMatch(/yolo|unlisted/);
});

test("policy explain names the rule that decides", async () => {
  const folder = folderWith();
  const tokens = ["ops", "ci"].map((name) => ({ name, token: name }));
  const rules = [{ command: "git push*", user: "ci", action: "deny" }, ...EXAMPLE.rules];
  writeFileSync(join(folder, "gateway.yaml"), JSON.stringify({ auth: { tokens }, policy: { rules } }));
  const explain = (...args) =>
    new Promise((resolve) =>
      execFile(
        process.execPath,
        [CLI, "policy", "explain", ...args],
        { cwd: folder },
        (error, stdout, stderr) => resolve(error ? `exit ${error.code}: ${stderr}` : stdout),
      ),
    );

  expect(await explain("--user", "ci", "--command", "npm test && git push")).toMatch(
    /^deny: policy.rules\[0\] .*git push/,
  );
  expect(await explain("--user", "ops", "--command", "git push")).toBe("ask: policy.default\n");
  expect(await explain("--user", "ops", "--kind", "edit", "--path", "src/a", ".env")).toMatch(
    /^deny: sensitive path\n {2}src\/a: allow: policy.rules\[2\].*\n {2}.env: deny/,
  );
  expect(await explain("--kind", "fetch")).toMatch(/^exit 1: .*--user.*ops, ci/);
});
