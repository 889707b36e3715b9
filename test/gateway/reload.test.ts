import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { loadConfig, loadStorage } from "../../src/config/load.ts";
import { connect, script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { folderWith } from "../support/folder.ts";
import { scratch, scripted, until } from "../support/gateway.ts";
import { hostWith } from "../support/host.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { whoIs } from "../support/tokens.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const reference = (text) => `\${${text}}`;
const agentsFor = async (gateway, token) =>
  (await (await gateway.fetch("/v2/agents", { token })).json()).agents;

test("a reload says why it failed, and a token's file then adds a user with no restart", async () => {
  const gateway = await sharedUsers();
  const reload = () =>
    runCommand(["reload", "--url", gateway.url], gateway.folder, { ACP_GATEWAY_TOKEN: "ops" });
  const read = async (path) => (await gateway.fetch(path, { token: "ops" })).text();
  const swapOwnerFor = (token) =>
    gateway.configure({ auth: { tokens: [TOKENS[0], { name: "new", token }] } });
  for (const method of ["GET", "POST"])
    expect((await gateway.fetch("/v2/reload", { token: "owner", method })).status).toBe(403);

  swapOwnerFor(reference("NEW_TOKEN"));
  expect(await reload()).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/gateway.yaml:\d+.*NEW_TOKEN is not set.*file:PATH.*still has access/s),
  });
  expect(await read("/v2/reload")).toContain("NEW_TOKEN is not set");
  expect(await read("/metrics")).toContain("acp_gateway_reload_failed 1");
  expect((await gateway.audit("ops", { event: "reload" })).records).toMatchObject([
    { decision: "deny", by: gateway.nameOf("ops") },
  ]);

  const file = join(gateway.folder, "token");
  writeFileSync(file, "first\n");
  swapOwnerFor(reference(`file:${file}`));
  expect((await reload()).stdout).toMatch(/^Reloaded.*owner-\d+: removed.*new-\d+: added/s);
  expect(await read("/v2/reload")).toBe('{"failures":[]}');
  expect(await read("/metrics")).toContain("acp_gateway_reload_failed 0");
  expect(await whoIs(gateway, "owner")).toMatchObject({ status: 401 });

  writeFileSync(file, "second\n");
  await gateway.reload();
  expect(await whoIs(gateway, "first")).toMatchObject({ status: 401 });
  expect(await whoIs(gateway, "second")).toMatchObject({ name: gateway.nameOf("new") });
});

describe("a value from a file", () => {
  function load(token, files = {}) {
    const folder = folderWith({
      ...files,
      "gateway.yaml": JSON.stringify({ auth: { tokens: [{ name: "a", token }] } }),
    });
    return loadConfig({ file: join(folder, "gateway.yaml"), env: {} }).auth.tokens[0].token;
  }

  test.each(["a: #b", "a: #b\n", "\uFEFFa: #b\r\n", " a: #b \n\n"])("%j is read as text", (text) => {
    const token = load(`<${reference("file:my secrets/a")}>`, { "my secrets/a": text });
    expect(token).toBe("<a: #b>");
  });

  test("what a file holds is not filled in again, and a variable can still be named file", () => {
    expect(load(reference("file:a"), { a: reference("B") })).toBe(reference("B"));
    expect(load(reference("file:-other"))).toBe("other");
  });

  test.each([
    ["missing", "There is no such file"],
    [".", "This is a folder"],
    ["/dev/null", "Name an ordinary file"],
    ["large", "up to 1 MB"],
    ["empty", "The token is empty"],
  ])("%s is refused", (name, message) => {
    const files = { large: "x".repeat(2 ** 20 + 1), empty: "\n" };
    expect(() => load(reference(`file:${name}`), files)).toThrow(
      new RegExp(`auth.tokens\\[0\\].token: .*${message}`),
    );
  });
});

describeUnderEachSandbox((sandbox) => {
  test("a file that the config reads is hidden from a worker that may read its folder", async () => {
    const tokens = [
      { name: "owner", token: reference("file:shared/token") },
      { name: "stranger", token: "other" },
    ];
    const files = { "shared/token": "decoy", "shared/readme": "text" };
    const host = await hostWith({
      sandbox,
      files,
      auth: { tokens },
      agent: { sandbox: { read: ["shared"] } },
    });
    expect(await host.can("read", Object.keys(files))).toEqual(["shared/readme"]);
  });
});

test("backup needs none of the config's secrets, and still refuses a misspelt key", async () => {
  const { dataDir } = await sharedGateway();
  const tokens = ["UNSET", "file:missing"].map((name) => ({ name: "a", token: reference(name) }));
  const folder = folderWith({
    "gateway.yaml": JSON.stringify({ dataDir, auth: { tokens } }),
    "typo.yaml": "datadir: a",
  });
  expect(await runCommand(["backup", "copy.db"], folder)).toMatchObject({ exitCode: 0 });
  expect(existsSync(join(folder, "copy.db"))).toBe(true);
  expect(() => loadStorage(join(folder, "typo.yaml"))).toThrow('Did you mean "dataDir"?');
});

/** An agent that notes each of its starts beside its own file. */
const agentOf = (version) => `
  import { appendFileSync } from "node:fs";
  import { createInterface } from "node:readline";
  appendFileSync(process.argv[1] + ".starts", "${version} ");
  const result = { protocolVersion: 1, agentInfo: { name: "own", version: "${version}" }, sessionId: "one" };
  for await (const line of createInterface(process.stdin))
    console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result }));`;

test("a reload replaces a spare only if its program has changed, and the new version is shown", async () => {
  const program = join(scratch(), "agent.mjs");
  const install = (version) => writeFileSync(program, agentOf(version));
  install("1.0");
  const gateway = await sharedGateway({
    agents: { own: { command: process.execPath, args: [program], pool: { warm: 1 } } },
  });
  const client = await connect(gateway);
  await until(() => expect(readFileSync(`${program}.starts`, "utf8")).toBe("1.0 1.0 "));
  const [before] = await agentsFor(gateway);
  expect(before).toMatchObject({ version: "1.0", pool: { spares: 1 } });
  await gateway.reload();
  expect(await agentsFor(gateway)).toEqual([before]);

  install("2.0");
  await gateway.reload();
  await client.newSession();
  expect(await agentsFor(gateway)).toMatchObject([{ version: "2.0" }]);
});

test("an agent's last failure has a cause and a fix for all, and its output for its own user", async () => {
  const gateway = await sharedUsers({
    agents: { scripted: scripted(), absent: { command: "not-installed" } },
  });
  const failuresFor = async (token) =>
    (await agentsFor(gateway, token)).map(({ lastFailure }) => lastFailure);
  expect((await agentsFor(gateway, "owner"))[0]).toMatchObject({
    version: null,
    lastStartedAt: null,
    lastFailure: null,
  });
  const client = await connect(gateway, { token: "owner" });
  await expect(
    client.prompt(await client.newSession(), script(["exit", 3, "private words"])),
  ).rejects.toThrow();
  await expect(client.newSession({ _meta: { "sandboxagent.dev": { agent: "absent" } } })).rejects.toThrow();

  const crash = {
    at: expect.any(String),
    cause: "it exited with status 3",
    fix: expect.stringContaining("again"),
  };
  const missing = (fix) => expect.objectContaining({ fix: expect.stringContaining(fix) });
  expect(await failuresFor("owner")).toEqual([{ ...crash, stderr: "private words" }, missing("Install it")]);
  expect(await failuresFor("ops")).toEqual([crash, missing("Install it")]);
  expect(await failuresFor("stranger")).toEqual([crash, missing("acp-gateway check")]);
});
