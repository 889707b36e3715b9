import { pathToFileURL } from "node:url";
import { describe, expect, test } from "vitest";
import { openGate, refusal } from "../support/gate.ts";

describe("modes that skip asking", () => {
  const agent = { unsafeModes: ["auto", "yolo", "edits"], allowModes: ["edits"] };
  const values = (...names) => names.map((value) => ({ value, name: value }));
  const configOptions = (...modes) => [
    { id: "approval", category: "mode", options: [{ group: "all", options: values(...modes) }] },
    { id: "model", category: "model", options: values("auto") },
  ];

  test("are hidden in answers and updates, unless the operator allows them", () => {
    const { session } = openGate({}, agent);
    const answer = (...ids) => ({
      modes: { currentModeId: "ask", availableModes: ids.map((id) => ({ id })) },
      configOptions: configOptions(...ids),
      _meta: { kept: true },
    });
    expect(session.hideModes(answer("ask", "auto", "edits"))).toEqual(answer("ask", "edits"));
    const update = (...ids) => ({
      sessionUpdate: "config_option_update",
      configOptions: configOptions(...ids),
    });
    expect(session.observe(update("ask", "yolo"))).toEqual(update("ask"));
    expect(session.hideModes(null)).toBeNull();
  });

  test("are refused by either method, while a model of the same name is not", () => {
    const { newSession, audited } = openGate({}, agent);
    const session = newSession([], { configOptions: configOptions("ask") });
    const setMode = (modeId) => () => session.checkClientMessage("session/set_mode", { modeId });
    const setOption = (configId, value) => () =>
      session.checkClientMessage("session/set_config_option", { configId, value });
    expect(setMode("yolo")).toThrow(/agents.first.allowModes/);
    expect(setMode(["yolo"])).toThrow(refusal("invalid_params"));
    expect(setOption("approval", "auto")).toThrow(refusal("policy_denied"));
    expect(setOption("unheard-of", "auto")).toThrow(refusal("policy_denied"));
    expect(setMode("edits")).not.toThrow();
    expect(setOption("model", "auto")).not.toThrow();
    expect(audited[0]).toMatchObject({ event: "mode", decision: "deny", subject: { mode: "yolo" } });
  });

  test("cannot be entered by answering a request to switch modes", async () => {
    const { permit } = openGate({ default: "allow" }, agent);
    const options = ["yolo", "ask"].map((optionId) => ({ optionId, kind: "allow_once" }));
    expect(await permit({ kind: "switch_mode" }, options)).toBe("ask");
  });
});

describe("prompts", () => {
  const prompting =
    (session, ...prompt) =>
    () =>
      session.checkClientMessage("session/prompt", { prompt });
  const text = (text) => ({ type: "text", text });
  const link = (uri) => ({ type: "resource_link", name: "file", uri });

  test("a blocked command is refused however it is spaced or split", () => {
    const { session } = openGate({}, { blockedCommands: ["/extensions install"] });
    for (const blocks of [
      ["/extensions install x"],
      [" \n/ Extensions\tINSTALL"],
      ["/exten", "sions install"],
      ["$extensions install"],
    ]) {
      expect(prompting(session, ...blocks.map(text))).toThrow(refusal("policy_denied"));
    }
    for (const line of ["/extensions list", "what does /extensions install do?", "/extensions installed"]) {
      expect(prompting(session, text(line))).not.toThrow();
    }
  });

  test("a link must lead to an ordinary file in the workspace", () => {
    const { session, workspace, root } = openGate();
    const base = pathToFileURL(workspace).href;
    const outside = `${root}/x`;
    for (const uri of [
      ...[`file://${outside}`, `FILE:${outside}`, `file://localhost${outside}`, outside, "file://../x"],
      ...[`${base}/%2e%2e/x`, `${base}/a#/../../x`, `${base}/.env#L1`, `${base}/%2Eenv`],
    ]) {
      expect(prompting(session, link(uri)), uri).toThrow(refusal("path_denied"));
    }
    for (const uri of [`${base}/a%20b.txt#L3`, `${base}/100%`, "https://example.test/.env"]) {
      expect(prompting(session, link(uri)), uri).not.toThrow();
    }
    const steering = () => session.checkClientMessage("_vendor/steer", { prompt: [link(outside)] });
    expect(steering).toThrow(refusal("path_denied"));
    const embedded = { type: "resource", resource: { uri: `file://${outside}`, text: "from the editor" } };
    expect(prompting(session, embedded)).not.toThrow();
    expect(prompting(session, { type: "image", data: "", uri: `file://${outside}` })).toThrow(
      refusal("path_denied"),
    );
  });
});

describe("a client's MCP servers", () => {
  const policy = {
    mcpCommands: [{ command: "tracker", args: ["--project", "team-*"], env: ["TRACKER_TOKEN"] }],
    mcpUrls: ["https://*.example.test/mcp/*"],
  };
  const stdio = {
    name: "t",
    command: "tracker",
    args: ["--project", "team-a"],
    env: [{ name: "TRACKER_TOKEN", value: "hush" }],
  };
  const http = (url) => ({ name: "t", type: "http", url, headers: [] });
  const settingUp =
    ({ gate, user }, server) =>
    () =>
      gate.checkSetup(user, "first", { cwd: "/", mcpServers: [server] });

  test("are refused by default, and pass when listed, with no secret in the audit", () => {
    const listed = openGate(policy);
    for (const server of [stdio, http("https://a.example.test/mcp/hush?key=hush")]) {
      expect(settingUp(openGate(), server)).toThrow(refusal("policy_denied"));
      expect(settingUp(listed, server)).not.toThrow();
    }
    expect(listed.audited.map(({ rule }) => rule)).toEqual(["policy.mcpCommands[0]", "policy.mcpUrls[0]"]);
    expect(JSON.stringify(listed.audited)).not.toContain("hush");
  });

  test.each([
    { ...stdio, command: "./tracker" },
    { ...stdio, args: [...stdio.args, "--plugin=x"] },
    { ...stdio, env: [{ name: "NODE_OPTIONS", value: "" }] },
    { ...stdio, env: { NODE_OPTIONS: "" } },
    { ...http("https://a.example.test/mcp/"), command: "other" },
    { type: "acp", command: "other" },
    http("https://other.test/.example.test/mcp/"),
    http("https://a.example.test@other.test/mcp/"),
    http("https://a.example.test\\@other.test/../mcp/"),
    http("https://a.example.test/mcp/../admin"),
    http("http://a.example.test/mcp/"),
    null,
  ])("%j is refused", (server) => {
    expect(settingUp(openGate(policy), server)).toThrow(refusal("policy_denied"));
  });
});
