import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { checkoutClient, PROJECT } from "../support/checkouts.ts";
import { connect, script } from "../support/clients/client.ts";
import { TRANSPORTS } from "../support/clients/transports.ts";
import { CLI, scratch, scripted, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { startIssuer } from "../support/servers/issuer.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { makeToken, whoIs } from "../support/tokens.ts";
import { serveUsers, sharedUsers, TOKENS } from "../support/users.ts";

const SECRET = "what-the-leaver-wrote";
const [OPS, OWNER, STRANGER] = TOKENS;

async function erase(gateway, name, token = "ops") {
  const path = `/v2/users/${encodeURIComponent(name)}/data`;
  return (await gateway.fetch(path, { token, method: "DELETE" })).json();
}

async function run(gateway, token, ...steps) {
  return (await gateway.fetch("/v2/runs", { token, json: { prompt: script(...steps) } })).json();
}

async function filesHolding(text, folder) {
  const { stdout } = await execa("grep", ["-rlF", text, folder], { reject: false });
  return stdout.split("\n").filter(Boolean);
}

test("erase leaves a leaver's words in no file, stops all they have running, and keeps what is not theirs", async () => {
  const remote = await gitServer(PROJECT);
  const agent = scripted({ trace: true, env: { RESTORE: "load" }, pool: { warm: 1 } });
  const repositories = { app: { url: remote.url, token: remote.token } };
  const gateway = await serveUsers({ agents: { scripted: agent }, repositories });
  const [workspace, homes] = [gateway.workspaceOf("owner"), join(gateway.dataDir, "homes/owner")];
  const outside = scratch();
  writeFileSync(join(outside, "kept"), "");
  const usage = { inputTokens: 60, outputTokens: 40 };
  const finished = await run(
    gateway,
    "owner",
    ["say", SECRET.repeat(2000)],
    ["result", { stopReason: "end_turn", usage }],
  );
  const strangers = await run(gateway, "stranger", ["say", "mine"]);
  const { token } = await makeToken(gateway, "owner");
  const socket = await TRANSPORTS["/acp over a WebSocket"](gateway, { token: "owner" });
  const { client, open } = await checkoutClient(gateway, token);
  const session = await open();
  await session.shell(`for place in . "$HOME" "${workspace}"; do (cd "$place"; ln -s ${outside} link
    mkdir -p locked/in; echo ${SECRET} > locked/in/note; chmod 0 locked/in; chmod 500 locked); done; echo ${SECRET} > note`);
  const busy = script(["say", SECRET], ["shell", "echo $PPID > pid", workspace], ["hang"]);
  client.prompt(await client.newSession(), busy).catch(() => {});
  const pid = await until(() => Number(/\d+/.exec(readFileSync(join(workspace, "pid"), "utf8"))[0]));
  const json = { prompt: script(["shell", `echo ${SECRET} > running`, workspace], ["hang"]) };
  gateway.fetch("/v2/runs", { token: "owner", json }).catch(() => {});
  await until(() => readFileSync(join(workspace, "running")));
  expect((await filesHolding(SECRET, homes)).length).toBeGreaterThan(0);

  const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "ops" };
  const { stdout } = await execa(process.execPath, [CLI, "erase", "owner"], { env });
  expect(stdout).toContain("Erased owner: 4 sessions, 2 runs, 1 token.");
  expect(stdout).toContain("Their token in the config still works");

  expect(await filesHolding(SECRET, gateway.root)).toEqual([]);
  const checkpoints = join(gateway.dataDir, "checkpoints", session.id);
  expect([workspace, homes, checkpoints, join(outside, "kept")].filter(existsSync)).toEqual([
    join(outside, "kept"),
  ]);
  expect(() => process.kill(pid, 0)).toThrow();
  await expect(socket.call("session/list", {})).rejects.toThrow();
  expect(await whoIs(gateway, token)).toMatchObject({ status: 401 });
  const read = async (path) => (await gateway.fetch(path, { token: "ops" })).json();
  expect(await read(`/v2/runs/${finished.id}`)).toMatchObject({ status: 404 });
  expect(await read(`/v2/runs/${strangers.id}`)).toMatchObject({ results: [{ text: "mine" }] });
  expect((await read("/v2/sessions")).sessions).toMatchObject([{ user: "stranger" }]);
  expect((await read("/v2/usage?user=owner")).rows).toMatchObject([usage]);
  const { records } = await gateway.audit("ops", { user: "owner" });
  expect(records[0]).toMatchObject({ by: "ops", subject: { change: "erased", sessions: 4 } });
  expect(records.at(-1)).toMatchObject({ subject: { change: "created" } });

  // The stranger's run has the pool start spares, and none may be the leaver's.
  await run(gateway, "stranger", ["say", "again"]);
  await until(async () => expect((await read("/v2/agents")).agents[0].pool.spares).toBe(1));
  expect(existsSync(homes)).toBe(false);
  expect(await erase(gateway, "owner")).toMatchObject({ sessions: 0, removed: [] });
  expect(await run(gateway, "owner", ["say", "afresh"])).toMatchObject({ results: [{ text: "afresh" }] });
});

test("a checkout that is still being set up goes too, and its setup stops", async () => {
  const remote = await gitServer(PROJECT);
  const setup = `echo $$ > pid; for i in $(seq 600); do mkdir -p "$PWD"; echo ${SECRET} > "$PWD/note"; sleep 0.1; done`;
  const gateway = await sharedUsers({
    repositories: { app: { url: remote.url, token: remote.token, setup } },
  });
  const workspace = gateway.workspaceOf("owner");
  // A token in the config outlives the erasure. Its client would reconnect, and get a new workspace.
  const { token } = await makeToken(gateway, "owner");
  (await checkoutClient(gateway, token)).open().catch(() => {});
  // The setup empties the file each time that it writes it, so a second look could miss it.
  const [note] = await until(async () => {
    const files = await filesHolding(SECRET, workspace);
    expect(files).toHaveLength(1);
    return files;
  });
  const pid = Number(readFileSync(join(note, "../pid"), "utf8"));
  expect((await erase(gateway, gateway.nameOf("owner"))).removed).toContain(workspace);
  expect(() => process.kill(pid, 0)).toThrow();
  expect(await whoIs(gateway, token)).toMatchObject({ status: 401 });
  expect(existsSync(workspace)).toBe(false);
});

test("it takes an admin, and a user who has been there, though they may have left the config", async () => {
  const gateway = await sharedUsers();
  const name = gateway.nameOf("owner");
  await run(gateway, "owner", ["say", SECRET]);
  mkdirSync(join(gateway.folder, "workspaces/archive"));
  expect(await erase(gateway, name, "stranger")).toMatchObject({ status: 403 });
  expect(await erase(gateway, name, "owner")).toMatchObject({ status: 403 });
  expect(await erase(gateway, gateway.nameOf("ops"))).toMatchObject({ status: 409 });
  for (const typo of ["archive", "../workspaces"])
    expect(await erase(gateway, typo)).toMatchObject({ status: 404 });
  for (const bad of ["\0", ""]) expect((await erase(gateway, bad)).status).toBeGreaterThanOrEqual(400);

  await gateway.reload({ auth: { tokens: [OPS, STRANGER] } });
  expect(await erase(gateway, name)).toMatchObject({
    sessions: 1,
    runs: 1,
    removed: [join(gateway.dataDir, "homes", name), gateway.workspaceOf("owner")],
    hasConfigToken: false,
  });
  expect(existsSync(join(gateway.folder, "workspaces/archive"))).toBe(true);
});

test("a shared workspace stays, less the leaver's checkouts, also once its other user has gone", async () => {
  const [remote, workspace] = [await gitServer(PROJECT), scratch()];
  const repositories = { app: { url: remote.url, token: remote.token } };
  const [owner, stranger] = [OWNER, STRANGER].map((user) => ({ ...user, workspace }));
  const gateway = await sharedUsers({ auth: { tokens: [OPS, owner, stranger] }, repositories });
  const { cwd } = await (await checkoutClient(gateway, "owner")).open();
  await run(gateway, "stranger", ["shell", "touch work", workspace]);
  const isKept = async (reason) => {
    const { kept } = await erase(gateway, gateway.nameOf("owner"));
    expect(kept).toEqual([{ path: workspace, reason: expect.stringContaining(reason) }]);
    expect([cwd, join(workspace, "work")].map(existsSync)).toEqual([false, true]);
  };
  await isKept(`shared with ${gateway.nameOf("stranger")}.`);
  await gateway.reload({ auth: { tokens: [OPS, owner] } });
  await isKept("who has a session in it");
  await gateway.reload({ auth: { tokens: [OPS, OWNER] }, workspace });
  await isKept("a shared workspace");
});

test("a workspace that the config gives one user goes, unless it holds another's", async () => {
  const top = scratch();
  const tokens = [OPS, { ...OWNER, workspace: top }, { ...STRANGER, workspace: join(top, "inner") }];
  const gateway = await sharedUsers({ auth: { tokens, nestedWorkspaces: true } });
  await whoIs(gateway, "stranger");
  expect(await erase(gateway, gateway.nameOf("owner"))).toMatchObject({ removed: [], kept: [{ path: top }] });
  expect(await erase(gateway, gateway.nameOf("stranger"))).toMatchObject({ removed: [join(top, "inner")] });
});

test("no link is followed, be it the workspace or a folder above it in another's workspace", async () => {
  const [top, outside] = [scratch(), scratch()];
  const tokens = [{ ...OPS, workspace: top }, { ...OWNER, workspace: join(top, "team/own") }, STRANGER];
  const gateway = await sharedUsers({ auth: { tokens, nestedWorkspaces: true } });
  mkdirSync(join(outside, "own"));
  symlinkSync(outside, join(top, "team"));
  await whoIs(gateway, "stranger");
  rmSync(gateway.workspaceOf("stranger"), { recursive: true });
  symlinkSync(outside, gateway.workspaceOf("stranger"));
  for (const user of ["owner", "stranger"]) {
    const { kept } = await erase(gateway, gateway.nameOf(user));
    expect(kept).toMatchObject([{ reason: expect.stringContaining("link") }]);
  }
  expect(existsSync(join(outside, "own"))).toBe(true);
});

test("an OIDC user's name goes too, and an access token from before makes no new token", async () => {
  const issuer = await startIssuer();
  const gateway = await sharedGateway({
    auth: { tokens: [OPS], oidc: { issuer: issuer.url, audience: "gateway" } },
  });
  const sub = crypto.randomUUID();
  const sign = (claims) => issuer.sign({ sub, iat: Math.floor(Date.now() / 1000), ...claims });
  const email = `${sub}@example.com`;
  const token = await sign({ name: "Leaver", email, email_verified: true });
  const { name, workspace } = await whoIs(gateway, token);
  const client = await connect(gateway, { token });
  await client.prompt(await client.newSession(), SECRET);
  expect((await erase(gateway, email)).detail).toContain(`Did you mean ${name}?`);
  expect(await erase(gateway, name)).toMatchObject({ sessions: 1 });
  expect(await makeToken(gateway, token)).toMatchObject({ status: 401 });
  expect(existsSync(workspace)).toBe(false);
  const { users } = await (await gateway.fetch("/v2/users", { token: "ops" })).json();
  expect(users.map((user) => user.name)).not.toContain(name);
  await until(async () =>
    expect(await whoIs(gateway, await sign())).toEqual({ name, workspace, admin: false }),
  );
});
