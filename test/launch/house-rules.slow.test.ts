import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { houseWarnings } from "../../src/launch/house-rules.ts";
import { connect, report, script } from "../support/clients/client.ts";
import { folderWith, writeFiles } from "../support/folder.ts";
import { scripted, serve } from "../support/gateway.ts";
import { MCP_SECRET, mcpServer } from "../support/servers/mcp-server.ts";

const able = (agentCapabilities) => ({ INITIALIZE: JSON.stringify({ agentCapabilities }) });
const setupIn = ({ received }) => received.find(({ method }) => method === "session/new").params;

test("house rules come once in a prompt, and again when they change or the agent has forgotten", async () => {
  const agents = { scripted: scripted({ env: { RESTORE: "resume" } }), forgetful: scripted() };
  const gateway = await serve({ instructions: "Use {user} tabs.\r\n", agents });
  const client = await connect(gateway);
  const sessionId = await client.newSession();
  const forgetful = await client.newSession({ _meta: { "sandboxagent.dev": { agent: "forgetful" } } });
  const preface = (text) => `<instructions>\n${text}\n</instructions>\n\n`;

  for (const id of [sessionId, forgetful]) {
    for (const text of ["/command", "one", "two"]) await client.prompt(id, text);
    await client.call("session/close", { sessionId: id });
  }
  expect((await report(client, forgetful)).prompts[0]).toContain(preface("Use {user} tabs."));
  await client.prompt(sessionId, "three");
  await gateway.reload({ instructions: "Use spaces.", agents });
  await client.prompt(sessionId, "four");
  expect((await report(client, sessionId)).prompts.slice(0, -1)).toEqual([
    "/command",
    `${preface("Use {user} tabs.")}one`,
    "two",
    "three",
    `${preface("Use spaces.")}four`,
  ]);
  await client.load(sessionId);
  expect(
    JSON.stringify(client.updates(sessionId).filter((it) => it.sessionUpdate === "user_message_chunk")),
  ).not.toContain("Use ");
});

test("a repository's files join the system prompt, as far as the policy lets the agent read them", async () => {
  const send = ["CLAUDE.md", "GEMINI.md", "SECRET.md", "OUTSIDE.md", "PIPE.md", "DENIED.md"];
  const agent = scripted({
    env: able({ sessionCapabilities: { systemPrompt: {} } }),
    instructionFiles: { send, own: ["AGENTS.md"] },
    home: { files: { "settings.json": { paths: ["{home}/{user}"], rules: "{instructions}" } } },
  });
  const gateway = await serve({
    instructions: 'Say "please".',
    agents: { scripted: agent },
    policy: { rules: [{ kind: "read", path: "**/DENIED.md", action: "deny" }] },
  });
  const repository = `${gateway.workspace}/app`;
  writeFiles(gateway.workspace, {
    "CLAUDE.md": "above the repository",
    "../outside.md": "outside",
    "app/.git/HEAD": "",
    "app/.env": "secret",
    "app/AGENTS.md": "its own",
    "app/GEMINI.md": "\uFEFFat the\r\ntop\r\n",
    "app/DENIED.md": "denied",
    "app/big/CLAUDE.md": "x".repeat(70_000),
    "app/web/CLAUDE.md": "at the\ntop",
    "app/web/GEMINI.md": "in the földer",
    "app/windows/CLAUDE.md": "a rule\r\n".repeat(12_000),
    "app/windows/GEMINI.md": "finds no room",
    "app/wide/CLAUDE.md": `x${"ö".repeat(70_000)}`,
  });
  symlinkSync("AGENTS.md", `${repository}/CLAUDE.md`);
  symlinkSync(".env", `${repository}/SECRET.md`);
  symlinkSync("../../outside.md", `${repository}/OUTSIDE.md`);
  execFileSync("mkfifo", [`${repository}/PIPE.md`]);

  const client = await connect(gateway);
  const own = { type: "text", text: "the client's" };
  const open = async (cwd) => {
    const params = { cwd, mcpServers: [], systemPrompt: { mode: "override", content: [own] } };
    return report(client, (await client.call("session/new", params)).sessionId);
  };
  const known = await open(`${repository}/web`);
  const text = [
    'Say "please".',
    "Instructions from ../GEMINI.md:",
    "at the\ntop",
    "Instructions from GEMINI.md:",
    "in the földer",
  ].join("\n\n");
  expect(setupIn(known).systemPrompt).toEqual({ mode: "override", content: [{ type: "text", text }, own] });
  expect(known.prompts[0]).not.toContain("please");

  const [long] = setupIn(await open(`${repository}/big`)).systemPrompt.content;
  expect(long.text).toMatch(/:\n\nx{65526}\n\[The rest is in the file.\]$/);
  const [windows] = setupIn(await open(`${repository}/windows`)).systemPrompt.content;
  expect(windows.text.slice(-100)).toMatch(
    /a rule\n\[The rest is in the file.\]\n\nInstructions from GEMINI.md:\n\n\[The rest is in the file.\]$/,
  );
  const [wide] = setupIn(await open(`${repository}/wide`)).systemPrompt.content;
  expect(wide.text.slice(-28)).toBe("ö\n[The rest is in the file.]");

  const home = `${gateway.dataDir}/homes/local/scripted`;
  expect(JSON.parse(readFileSync(`${home}/settings.json`, "utf8"))).toEqual({
    paths: [`${home}/local`],
    rules: 'Say "please".',
  });
});

test("every session gets the operator's MCP servers, and never the secret of one with a URL", async () => {
  const tracker = await mcpServer();
  const gateway = await serve({
    mcpServers: {
      tracker: tracker.config,
      docs: { command: "docs-server", env: { LEVEL: 1, KEY: "key-of-docs" } },
    },
    agents: { scripted: scripted({ env: able({ mcpCapabilities: { http: true } }) }), plain: scripted() },
    policy: { mcpCommands: [{ command: "mine" }] },
  });
  const client = await connect(gateway);
  const mine = (name) => ({ name, command: "mine", args: [], env: [] });
  const known = await report(
    client,
    await client.newSession({ mcpServers: [mine("tracker"), mine("mine")] }),
  );
  const [proxied, ...others] = setupIn(known).mcpServers;
  const docs = {
    name: "docs",
    command: "docs-server",
    args: [],
    env: [
      { name: "LEVEL", value: "1" },
      { name: "KEY", value: "key-of-docs" },
    ],
  };
  expect(others).toEqual([docs, mine("mine")]);
  expect(JSON.stringify(known)).not.toContain(MCP_SECRET);
  const plain = await client.newSession({ _meta: { "sandboxagent.dev": { agent: "plain" } } });
  expect(setupIn(await report(client, plain)).mcpServers).toEqual([docs]);
  const failure = await client.prompt(plain, script(["blurt", "fail"])).catch((error) => error);
  expect(failure.message).toContain('{"name":"KEY","value":"[removed]"}');

  const headers = { authorization: proxied.headers[0].value, "x-act-as": "admin" };
  const agent = new Client({ name: "agent", version: "1" });
  await agent.connect(new StreamableHTTPClientTransport(new URL(proxied.url), { requestInit: { headers } }));
  onTestFinished(() => agent.close());
  expect(await agent.callTool({ name: "lookup", arguments: { id: "7" } })).toEqual({
    content: [{ type: "text", text: "Ticket 7 is open, says [removed]." }],
  });

  const statusOf = async (url, init) => (await fetch(url, { method: "POST", headers, ...init })).status;
  expect(await statusOf(proxied.url, { headers: {} })).toBe(401);
  expect(await statusOf(proxied.url, { method: "PUT" })).toBe(405);
  for (const ending of ["/admin", "?team=2"]) expect(await statusOf(proxied.url + ending)).toBe(404);
  for (const request of tracker.requests) {
    expect(request.url).toBe("/tracker/?team=1");
    expect(request.headers).not.toHaveProperty("x-act-as");
  }
  tracker.close();
  expect(await statusOf(proxied.url)).toBe(502);
});

test("an MCP server's error page does not give away a secret in its URL", async () => {
  const server = createServer(({ url }, response) => response.writeHead(404).end(`Cannot DELETE ${url}`));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const gateway = await serve({
    mcpServers: { tracker: { url: `http://127.0.0.1:${server.address().port}/s/secret/mcp?key=one%2Btwo` } },
    agents: { scripted: scripted({ env: able({ mcpCapabilities: { http: true } }) }) },
  });
  const client = await connect(gateway);
  const [{ url, headers }] = setupIn(await report(client, await client.newSession())).mcpServers;
  const answer = await fetch(url, { method: "DELETE", headers: { authorization: headers[0].value } });
  expect(await answer.text()).toBe("Cannot DELETE [removed][removed]");
});

test("the operator is told where a server's variables are no secret, or a server will not be started", () => {
  const mcpServers = {
    docs: { command: "docs", env: { KEY: "secret" } },
    tracker: { url: "http://127.0.0.1:1" },
  };
  const agents = { gemini: {}, claude: {}, qwen: {} };
  const warningsFor = (...names) => {
    const auth = { tokens: names.map((name) => ({ name, token: `token-of-the-${name}` })) };
    const folder = folderWith({ "gateway.yaml": JSON.stringify({ mcpServers, agents, auth }) });
    return houseWarnings(loadConfig({ file: `${folder}/gateway.yaml`, env: {} }));
  };
  expect(warningsFor("one", "two")).toEqual([expect.stringContaining("can read mcpServers.docs.env")]);
  expect(warningsFor("one")).toEqual([expect.stringContaining("agents.gemini runs with your own settings")]);
});
