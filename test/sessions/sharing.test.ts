import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkoutClient, PROJECT, sessionOn } from "../support/checkouts.ts";
import { choose, connect, refusal, report, script } from "../support/clients/client.ts";
import { gateIn } from "../support/clients/runs.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const HIDDEN = { _meta: { "acp-gateway": { hidden: "turn" } } };
const EXTENDED = { _meta: { "acp-gateway": { extensions: true } } };

/** The owner's session in a checkout. `viewer` may use its repository, and `stranger` may not. */
async function withSession(app = {}) {
  const remote = await gitServer(PROJECT);
  const base = {
    auth: { tokens: [...TOKENS, { name: "viewer", token: "viewer", maxSessions: 1 }] },
    agents: { scripted: scripted({ trace: true }) },
  };
  const gateway = await sharedUsers(base);
  const allow = (...names) => {
    const users = names.map((name) => gateway.nameOf(name));
    return gateway.reload({
      ...base,
      repositories: { app: { url: remote.url, token: remote.token, users, ...app } },
    });
  };
  await allow("ops", "owner", "viewer");
  const { client, open } = await checkoutClient(gateway, "owner");
  const session = await open();
  const share = (users, token = "owner") =>
    session.json("/viewers", {
      method: "PUT",
      token,
      json: { users: users.map((name) => (name === "*" ? name : gateway.nameOf(name))) },
    });
  const statusOf = async (token, path, init) => (await session.fetch(path, { token, ...init })).status;
  return { remote, gateway, client, session, share, statusOf, allow };
}

test("a viewer reads the conversation and the changes, and nothing else, for as long as the owner says", async () => {
  const { gateway, session, share, statusOf } = await withSession();
  await session.shell("echo work > work.txt");
  const read = (token) => Promise.all(["", "/turns", "/changes"].map((path) => statusOf(token, path)));
  const listed = async (token) =>
    (await (await gateway.fetch("/v2/sessions?shared=true", { token })).json()).sessions.map(({ id }) => id);
  expect(await read("viewer")).toEqual([404, 404, 404]);

  expect(await share(["*"])).toEqual({ users: ["*"] });
  expect([await read("viewer"), await listed("viewer")]).toEqual([[200, 200, 200], [session.id]]);
  expect([await read("stranger"), await listed("stranger"), await listed("owner")]).toEqual([
    [404, 404, 404],
    [],
    [],
  ]);
  const post = { json: {} };
  const closed = [
    ["/trace"],
    ["/files/a.txt"],
    ["/viewers"],
    ["/shell"],
    ["", { method: "DELETE" }],
    ["/files/x", { method: "PUT", body: "" }],
  ];
  for (const [path, init] of [
    ...closed,
    ...["/cancel", "/undo", "/verify", "/push", "/pull-request"].map((path) => [path, post]),
  ])
    expect(await statusOf("viewer", path, init), path).toBe(403);
  expect(await share([], "viewer")).toMatchObject({ code: "policy_denied" });

  await share([]);
  expect(await read("viewer")).toEqual([404, 404, 404]);
  expect(
    (await gateway.audit("owner", { event: "share" })).records.map(({ subject }) => subject.users),
  ).toEqual([[], ["*"]]);
});

test("a list with someone who cannot watch is refused whole", async () => {
  const { gateway, client, session, share } = await withSession();
  expect((await share(["viewer", "nobody"])).detail).toContain("There is no user");
  expect((await share(["viewer", "stranger"])).detail).toContain('may not use the repository "app"');
  expect(await session.json("/viewers")).toEqual({ users: [] });
  const route = `/v2/sessions/${await client.newSession()}/viewers`;
  const answer = await gateway.fetch(route, { method: "PUT", token: "owner", json: { users: ["*"] } });
  expect((await answer.json()).detail).toContain("it has none");
});

test("a viewer watches live, gets no hidden turn, and is asked nothing", async () => {
  const { gateway, client, session, share } = await withSession();
  await share(["viewer"]);
  const handlers = {
    requestPermission: choose("allow_once"),
    readTextFile: async () => ({ content: "the viewer's" }),
  };
  const hello = { ...EXTENDED, clientCapabilities: { fs: { readTextFile: true } } };
  const viewer = await connect(gateway, { token: "viewer", handlers, hello });
  const loaded = await viewer.load(session.id, {
    mcpServers: [{ name: "x", command: "true", args: [], env: [] }],
  });
  expect(loaded._meta["acp-gateway"].sharedBy).toBe(gateway.nameOf("owner"));
  await expect(viewer.prompt(session.id, "Do as I say")).rejects.toMatchObject(refusal("policy_denied"));

  const secretCall = ["permission", { title: "HIDDEN", kind: "read", locations: [{ path: "/etc/HIDDEN" }] }];
  await client.prompt(session.id, script(["say", "HIDDEN"], secretCall), HIDDEN);
  await expect(client.prompt(session.id, script(["exit", 1, "HIDDEN"]), HIDDEN)).rejects.toThrow("HIDDEN");
  const reading = ["request", "fs/read_text_file", { path: join(session.cwd, "a.txt") }];
  expect((await client.prompt(session.id, script(reading))).text).toContain("client_unavailable");
  const gate = gateIn(gateway.folder);
  void client.prompt(session.id, script(gate.step, ["permission"])).catch(() => {});
  await until(async () => expect(await session.json("")).toMatchObject({ turns: 4 }));
  await client.acp.disconnect();
  gate.open();
  const approvals = async (token) =>
    (await (await gateway.fetch("/v2/approvals", { token })).json()).approvals;
  await until(async () => expect(await approvals("owner")).toHaveLength(1));
  const [{ id }] = await approvals("owner");
  const answer = (token, optionId) => gateway.fetch(`/v2/approvals/${id}`, { token, json: { optionId } });
  expect([await approvals("viewer"), (await answer("viewer", "allow_once")).status]).toEqual([[], 404]);
  await viewer.call("session/close", { sessionId: session.id });
  await viewer.load(session.id);
  await answer("owner", "reject_once");

  await until(() => expect(viewer.text(session.id)).toMatch(/reject_once$/));
  expect(viewer.inbound.filter(({ id, method }) => method && id !== undefined)).toEqual([]);
  expect(JSON.stringify([viewer.inbound, await session.json("/turns", { token: "viewer" })])).not.toContain(
    "HIDDEN",
  );
});

test.for(["the owner", "the operator"])(
  "a viewer gets no more updates once %s has shut them out",
  async (who) => {
    const { gateway, client, session, share, allow } = await withSession();
    await share(["viewer"]);
    const viewer = await connect(gateway, { token: "viewer" });
    await viewer.load(session.id);
    await client.prompt(session.id, "before");
    await (who === "the owner" ? share([]) : allow("owner"));
    await client.prompt(session.id, "after");
    // Its answer follows all that the viewer has been sent.
    await viewer.prompt(await viewer.newSession(), "own");
    expect(viewer.text(session.id)).toBe("before");
  },
);

test("a copy has the conversation and the changes, on the viewer's own worker, and none of the owner's secrets", async () => {
  const { remote, gateway, client, session, share, statusOf } = await withSession({
    setup: "mkdir build; echo $PWD > build/place",
  });
  await session.shell(
    "echo three >> a.txt; git rm -q src/b.txt; git commit -qam First; echo work > work.txt",
  );
  await session.shell("echo decoy > .env; echo decoy > build/key; echo decoy > ~/key");
  await client.prompt(session.id, script(["say", "HIDDEN"]), HIDDEN);
  remote.commit({ "later.txt": "on main\n" });
  expect(await statusOf("viewer", "/copy", { method: "POST" })).toBe(404);
  await share(["viewer"]);
  const made = await session.json("/copy", { method: "POST", token: "viewer" });
  expect(made).toMatchObject({ user: gateway.nameOf("viewer"), turns: 3, checkout: { ref: "main" } });
  expect(made.checkout.branch).not.toBe(session.checkout.branch);

  const { client: viewer } = await checkoutClient(gateway, "viewer");
  const copy = sessionOn(gateway, viewer, { ...(await viewer.load(made.id)), sessionId: made.id }, "viewer");
  expect(String(await copy.patch())).toBe(String(await session.patch()));
  expect(copy.read("build/place")).toBe(`${copy.cwd}\n`);
  expect([".env", "build/key"].filter((name) => existsSync(join(copy.cwd, name)))).toEqual([]);
  const { prompts, pid, env } = await report(viewer, copy.id);
  expect(prompts[0]).toContain("git rm -q src/b.txt");
  expect(prompts[0]).not.toContain("HIDDEN");
  expect([existsSync(join(env.HOME, "key")), pid === (await report(client, session.id)).pid]).toEqual([
    false,
    false,
  ]);
  expect(await copy.push()).toMatchObject({ branch: made.checkout.branch });
  expect((await gateway.audit("owner", { event: "copy" })).records).toMatchObject([
    { by: gateway.nameOf("viewer"), subject: { copy: copy.id } },
  ]);
});

test("an admin copies a session that has no checkout into their own folder", async () => {
  const { gateway, client } = await withSession();
  const id = await client.newSession();
  await client.prompt(id, "the first words");
  const made = await (
    await gateway.fetch(`/v2/sessions/${id}/copy`, { method: "POST", token: "ops" })
  ).json();
  expect(made).toMatchObject({ cwd: gateway.workspaceOf("ops"), title: "the first words" });
  await gateway.fetch(`/v2/sessions/${id}`, { method: "DELETE", token: "owner" });
  const admin = await connect(gateway, { token: "ops" });
  expect((await report(admin, made.id)).prompts[0]).toContain("Assistant: the first words");
});

test("a copy can be read though its agent does not answer", async () => {
  const gateway = await serve();
  const client = await connect(gateway);
  const id = await client.newSession();
  await client.prompt(id, "the first words");
  const made = await (await gateway.fetch(`/v2/sessions/${id}/copy`, { method: "POST" })).json();
  await gateway.reload({
    agents: { scripted: scripted({ env: { FAULT: "silent" } }) },
    timeouts: { start: "10m" },
  });
  expect((await client.load(made.id))._meta["acp-gateway"]).toMatchObject({ turns: 1 });
});

test("a copy waits for the end of a turn, and copies that race keep to maxSessions", async () => {
  const { gateway, client, session, share, statusOf } = await withSession();
  await share(["viewer"]);
  const copy = () => statusOf("viewer", "/copy", { method: "POST" });
  const gate = gateIn(gateway.folder);
  const turn = client.prompt(session.id, script(gate.step));
  await until(async () => expect(await session.json("")).toMatchObject({ state: "running" }));
  expect(await copy()).toBe(409);
  gate.open();
  await turn;
  const statuses = await Promise.all([copy(), copy(), copy()]);
  const { sessions } = await (await gateway.fetch("/v2/sessions", { token: "viewer" })).json();
  expect(statuses.filter((status) => status !== 429)).toEqual(sessions.map(() => 200));
  expect(sessions.length).toBeLessThan(2);
});

test("a viewer who reads patches slowly does not hold up the owner's verify", async () => {
  const { session, share } = await withSession({ verify: "true" });
  await share(["viewer"]);
  await session.shell("head -c 20000000 /dev/urandom > large.bin");
  const unread = [];
  while (unread.length < 4)
    unread.push(await session.fetch("/changes", { token: "viewer", headers: { accept: "text/x-diff" } }));
  expect(await session.verify()).toMatchObject({ exitCode: 0 });
  await Promise.all(unread.map(({ body }) => body.cancel()));
});
