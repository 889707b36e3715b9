import { describe, expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { connect, script } from "../support/clients/client.ts";
import { mcpClient, REVISIONS } from "../support/clients/mcp-client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

describe.each(REVISIONS)("in revision %s", (revision) => {
  const mcp = (gateway, token) => mcpClient(revision, gateway, token);

  test("the official client holds a conversation: new, set, prompt, load, status", async () => {
    const gateway = await sharedGateway();
    const { tools, data } = await mcp(gateway);
    expect(
      tools
        .map(({ name }) => name.replace("acp_", ""))
        .sort()
        .join(" "),
    ).toBe(
      "broadcast cancel compare delegate prompt session_load session_new session_set_mode session_set_model status",
    );
    const { sessionId, modes } = await data("session_new");
    expect(modes.currentModeId).toBe("ask");
    await data("session_set_mode", { sessionId, modeId: "plan" });
    await data("session_set_model", { sessionId, modelId: "large" });
    expect((await data("prompt", { sessionId, prompt: "first" })).results).toMatchObject([
      { sessionId, text: "first" },
    ]);
    expect(await data("session_load", { sessionId })).toMatchObject({
      turns: 1,
      history: "User: first\n\nAgent: first",
    });
    const { results } = await data("prompt", { sessionId, prompt: script(["report"]) });
    expect(JSON.parse(results[0].text)).toMatchObject({
      mode: "plan",
      model: "large",
      prompts: ["first", expect.any(String)],
    });
    expect(await data("status")).toMatchObject({
      agents: [{ name: "scripted" }, { name: "mock" }],
      sessions: [{ sessionId, title: "first", state: "idle" }],
    });
  });

  test("delegate, broadcast and compare run agents in sessions of their own", async () => {
    const agents = {
      scripted: scripted(),
      mock: { preset: "mock" },
      broken: scripted({ env: { FAULT: "exit-at-start" } }),
    };
    const { call, data } = await mcp(await sharedGateway({ agents }));
    expect((await data("delegate", { agent: "mock", prompt: "trigger-permission" })).results).toMatchObject([
      { text: "Permission rejected.", rejected: [{ title: "Edit notes.txt" }] },
    ]);
    expect(await call("broadcast", { prompt: "hi" })).toMatchObject({
      isError: false,
      structuredContent: {
        results: [{ text: "hi" }, { agent: "mock" }, { error: { code: "agent_exited" } }],
      },
    });
    const { content } = await call("compare", { agents: ["mock", "scripted"], prompt: "hi" });
    expect(content[0].text).toMatch(
      /^## mock \(end_turn, [\d.]+ s.*You said.*## scripted \(end_turn, [\d.]+ s/s,
    );
  });

  test("failures are tool errors, and another user's session is unknown to every tool", async () => {
    const gateway = await sharedUsers();
    const { sessionId } = await (await mcp(gateway, "owner")).data("session_new");
    const { call, data } = await mcp(gateway, "stranger");
    const failure = (code) => ({ isError: true, content: [{ text: expect.stringContaining(code) }] });
    for (const name of ["prompt", "session_load", "session_set_mode", "session_set_model", "cancel"])
      expect(
        await call(name, { sessionId, prompt: "x", modeId: "plan", modelId: "large" }),
        name,
      ).toMatchObject(failure("session_not_found"));
    expect((await data("status")).sessions).toEqual([]);
    expect(await call("delegate", { agent: "nobody", prompt: "x" })).toMatchObject(failure("unknown_agent"));
    expect(await call("session_new", { cwd: `../${gateway.nameOf("owner")}` })).toMatchObject(
      failure("path_denied"),
    );
    await expect(mcp(gateway, "guess")).rejects.toSatisfy(({ status, code }) => (status ?? code) === 401);
  });

  test.each(["acp_cancel", "MCP's own cancel"])(
    "a long call reports progress, and %s ends its turn",
    async (way) => {
      const gateway = await sharedGateway();
      const { call, data } = await mcp(gateway);
      const { sessionId } = await data("session_new");
      const progress = [];
      const stop = new AbortController();
      const options = { onprogress: ({ message }) => progress.push(message), signal: stop.signal };
      const turn = call(
        "prompt",
        { sessionId, prompt: script(["say", "abc"], ["waitForCancel"]) },
        options,
      ).catch(() => {});
      await until(() => expect(progress).toContain("scripted: 3 characters so far"));
      if (way === "acp_cancel") await call("cancel", { sessionId });
      else stop.abort();
      await turn;
      await until(() =>
        expect(gateway.logs).toContainEqual(expect.objectContaining({ stopReason: "cancelled" })),
      );
    },
  );

  test("the tools open checkouts, and report their changes and verify", async () => {
    const { gateway } = await withRepository({ app: { verify: "cat fixed" } });
    const { call, data } = await mcp(gateway);
    expect((await data("status")).repositories).toEqual(["app"]);
    const { content } = await call("delegate", {
      repository: "app",
      prompt: script(["shell", "touch other"]),
    });
    expect(content[0].text).toMatch(/Changed: other\nverify failed with 1:\ncat: fixed/);
    const { sessionId, checkout } = await data("session_new", { repository: "app", ref: "main" });
    expect(checkout).toMatchObject({ repository: "app", ref: "main" });
    const { results } = await data("prompt", { sessionId, prompt: script(["shell", "touch fixed"]) });
    expect(results).toMatchObject([
      { checkout, changes: { files: [{ path: "fixed" }] }, verify: { exitCode: 0 } },
    ]);
  });

  test("a prompt of 5 MB is taken, and nobody is told to wait for a change of the tools", async () => {
    const { client, data } = await mcp(await sharedGateway());
    expect(client.getServerCapabilities().tools).toEqual({ listChanged: false });
    const prompt = script(["sleep", 0, "x".repeat(5_000_000)], ["say", "taken"]);
    expect((await data("delegate", { prompt })).results).toMatchObject([{ text: "taken" }]);
  });
});

test.each(["2024-11-05", "2025-03-26", "2025-06-18"])(
  "revision %s is still served",
  async (protocolVersion) => {
    const gateway = await sharedGateway();
    const post = async (method, params, more) => {
      const headers = { accept: "application/json, text/event-stream", ...more };
      const response = await gateway.fetch("/mcp", {
        json: { jsonrpc: "2.0", id: 1, method, params },
        headers,
      });
      return JSON.parse(/^data: (.+)$/m.exec(await response.text())[1]).result;
    };
    const hello = { protocolVersion, capabilities: {}, clientInfo: { name: "test", version: "1" } };
    expect(await post("initialize", hello)).toMatchObject({ protocolVersion });
    expect(
      await post("tools/call", { name: "acp_status" }, { "mcp-protocol-version": protocolVersion }),
    ).toMatchObject({ structuredContent: { sessions: [] } });
  },
);

const mcp = (gateway, token) => mcpClient(REVISIONS.at(-1), gateway, token);

test("acp_status shows an agent's last output only to the user whose worker it was", async () => {
  const gateway = await sharedUsers();
  const [owner, admin, stranger] = await Promise.all(
    ["owner", "ops", "stranger"].map((token) => mcp(gateway, token)),
  );
  await owner.call("prompt", { prompt: script(["exit", 3, "private words"]) });
  const failureFor = async ({ data }) => (await data("status")).agents[0].lastFailure;
  const crash = { at: expect.any(String), cause: "it exited with status 3", fix: expect.any(String) };
  expect(await failureFor(stranger)).toEqual(crash);
  expect(await failureFor(admin)).toEqual(crash);
  expect(await failureFor(owner)).toEqual({ ...crash, stderr: "private words" });
});

test("reading a session leaves its waiting permission request to a person", async () => {
  const gateway = await sharedGateway();
  const client = await connect(gateway, { handlers: { requestPermission: () => new Promise(() => {}) } });
  const sessionId = await client.newSession();
  client.prompt(sessionId, script(["permission"])).catch(() => {});
  const approvals = async () => (await (await gateway.fetch("/v2/approvals")).json()).approvals;
  await until(async () => expect(await approvals()).toHaveLength(1));
  await client.acp.disconnect();
  expect(await (await mcp(gateway)).data("session_load", { sessionId })).toMatchObject({ state: "running" });
  expect(await approvals()).toHaveLength(1);
});

test("a prompt that names a repository is not run in a session that has no checkout", async () => {
  const { gateway } = await withRepository();
  const { call, data } = await mcp(gateway);
  const { sessionId } = await data("session_new");
  const { isError, content } = await call("prompt", { sessionId, repository: "app", prompt: "x" });
  expect([isError, content[0].text]).toEqual([true, expect.stringContaining("Leave out repository")]);
  expect(await data("session_load", { sessionId })).toMatchObject({ turns: 0 });
});
