import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { choose, counted, refusal, script } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { viaBridge } from "../support/clients/transports.ts";
import { scripted, until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

const connections = ({ states }) => states.filter((line) => line.endsWith(": connected")).length;
const reported = (editor) => JSON.parse(editor.of("agent_message_chunk").at(-1).content.text);

test("nothing is lost or repeated when the socket is cut again and again in a turn", async () => {
  const proxy = await tcpProxy(await sharedGateway());
  const editor = await viaBridge(proxy);
  const sessionId = await editor.open();
  const turn = editor.prompt(sessionId, script(["burst", 1500, 0, 2]));
  for (let cuts = 1; cuts <= 5; cuts++) {
    await until(() => expect(editor.said()).toContain(`,${cuts * 100},`));
    proxy.cut();
    await until(() => expect(connections(editor)).toBe(cuts + 1));
  }
  expect(await turn).toEqual({ stopReason: "end_turn" });
  expect(editor.said()).toBe(counted(1500));
  expect(editor.of("user_message_chunk")).toEqual([]);
});

test("a prompt whose arrival the bridge never saw runs once", async () => {
  const gateway = await sharedGateway();
  const proxy = await tcpProxy(gateway);
  const editor = await viaBridge(proxy);
  const sessionId = await editor.open();
  proxy.stall();
  const turn = editor.prompt(sessionId, "once");
  await until(() => expect(gateway.stderr).toContain("turn ended"));
  proxy.cut();
  proxy.resume();
  expect(await turn).toEqual({ stopReason: "end_turn" });
  expect([editor.said(), editor.said("user_message_chunk")]).toEqual(["once", ""]);
  await editor.prompt(sessionId, script(["report"]));
  expect(reported(editor).prompts).toHaveLength(2);
});

test("a person is asked once, even if they answer while the network is down", async () => {
  const proxy = await tcpProxy(await sharedGateway());
  const answers = [];
  const editor = await viaBridge(proxy, {
    onPermission: (request) =>
      new Promise((resolve) => answers.push((kind) => resolve(choose(kind)(request)))),
  });
  const same = ["permission", { toolCallId: "same" }];
  const turn = editor.prompt(await editor.open(), script(same, same));
  await until(() => expect(answers).toHaveLength(1));
  proxy.refuse(true);
  proxy.cut();
  await until(() => expect(editor.states.at(-1)).toContain("reconnecting"));
  answers[0]("allow_once");
  proxy.refuse(false);
  await until(() => expect(answers).toHaveLength(2));
  expect(editor.said()).toBe("allow_once");
  answers[1]("reject_once");
  await turn;
  expect(editor.said()).toBe("allow_oncereject_once");
});

test("the editor's question is withdrawn when it is answered elsewhere", async () => {
  const gateway = await sharedGateway();
  const signals = [];
  const editor = await viaBridge(gateway, {
    onPermission: (_request, signal) => new Promise(() => signals.push(signal)),
  });
  const turn = editor.prompt(await editor.open(), script(["permission"]));
  await until(() => expect(signals).toHaveLength(1));
  const { approvals } = await (await gateway.fetch("/v2/approvals")).json();
  await gateway.fetch(`/v2/approvals/${approvals[0].id}`, { json: { optionId: "allow_once" } });
  await turn;
  expect(signals[0].aborted).toBe(true);
});

test("the same sessions go on after a restart, and a turn that kill -9 cut short says so", async () => {
  const gateway = await sharedGateway({ agents: { scripted: scripted({ env: { RESTORE: "load" } }) } });
  const editor = await viaBridge(gateway);
  const sessionId = await editor.open();
  await editor.prompt(sessionId, "one ");
  await gateway.stop();
  const whileAway = editor.prompt(sessionId, "two ");
  await gateway.start();
  await whileAway;
  const cutShort = editor.prompt(sessionId, script(["say", "three"], ["hang"])).catch((error) => error);
  await until(() => expect(editor.said()).toBe("one two three"));
  await gateway.restart("SIGKILL");
  expect(await cutShort).toMatchObject(refusal("turn_interrupted"));
  expect(editor.said()).toBe("one two three");
  await editor.prompt(sessionId, script(["report"]));
  expect(reported(editor).prompts).toHaveLength(4);
});

test("by default the agent gets none of the editor's files, terminal or MCP servers", async () => {
  const clientCapabilities = { fs: { readTextFile: true }, terminal: true };
  const editor = await viaBridge(await sharedGateway(), { clientCapabilities });
  const mcpServers = [{ name: "local", command: "tool", args: [], env: [{ name: "KEY", value: "secret" }] }];
  await editor.prompt(await editor.open({ mcpServers }), script(["report"]));
  const [hello, setup] = reported(editor).received;
  expect([hello.params.clientCapabilities, setup.params.mcpServers]).toEqual([{}, []]);
  await expect(editor.open({ cwd: "/home/me/project" })).rejects.toThrow(/Pass --cwd/);
});

test("--cwd respells paths both ways, live and in a replay, and --offer lends the editor's files", async () => {
  const gateway = await sharedGateway();
  writeFileSync(join(gateway.workspace, "a.txt"), "");
  const options = {
    args: ["--cwd", "/", "--offer", "files"],
    clientCapabilities: { fs: { readTextFile: true } },
    onRead: ({ path }) => ({ content: `the editor's ${path}` }),
  };
  const editor = await viaBridge(gateway, options);
  const cwd = "/home/me/my project";
  const sessionId = await editor.open({ cwd });
  const path = join(gateway.workspace, "a.txt");
  const locations = [{ path }, { path: `${gateway.workspace}2/b.txt` }];
  const link = { type: "resource_link", name: "a", uri: "file:///home/me/my%20project/a.txt" };
  const steps = script(
    ["update", { sessionUpdate: "tool_call", toolCallId: "1", title: "Read", locations }],
    ["request", "fs/read_text_file", { path }],
  );
  await editor.prompt(sessionId, steps, link);
  expect(reported(editor).result.content).toBe(`the editor's ${cwd}/a.txt`);
  const local = [{ path: `${cwd}/a.txt` }, locations[1]];
  expect(editor.of("tool_call")[0].locations).toEqual(local);

  const later = await viaBridge(gateway, options);
  expect((await later.call("session/list", { cwd })).sessions).toMatchObject([{ sessionId, cwd }]);
  expect(await editor.call("session/list", { cwd: "/home/me/other" })).toEqual({ sessions: [] });
  expect((await editor.call("session/list", {})).sessions).toMatchObject([{ sessionId, cwd }]);
  await expect(later.load(crypto.randomUUID(), { cwd })).rejects.toMatchObject({ code: -32002 });
  await later.load(sessionId, { cwd });
  expect(later.of("tool_call")[0].locations).toEqual(local);
  expect(later.of("user_message_chunk")[0].content).toEqual(link);

  await (await connectRaw(gateway)).newSession({ additionalDirectories: [gateway.workspace] });
  const { sessions } = await later.call("session/list", { cwd });
  expect(sessions.map((each) => each.additionalDirectories)).toEqual([undefined, undefined]);
});

test("a wrong token, agent or address is told to the editor with its fix", async () => {
  const gateway = await sharedUsers();
  await expect(viaBridge(gateway)).rejects.toThrow("needs a token. Set ACP_GATEWAY_TOKEN");
  await expect(viaBridge(gateway, { token: "owner", args: ["--agent", "nobody"] })).rejects.toThrow(
    "Choose one of",
  );
  await gateway.stop();
  await expect(viaBridge(gateway, { token: "owner" })).rejects.toThrow("cannot be reached");
});
