import { expect, test } from "vitest";
import { choose, connect, script } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { until } from "../support/gateway.ts";
import { exitOf } from "../support/processes.ts";
import { serveUsers, sharedUsers, TOKENS } from "../support/users.ts";

test("each decision and answer is kept with who, what, which rule and when", async () => {
  const started = new Date().toISOString();
  const gateway = await sharedUsers({ policy: { rules: [{ kind: "fetch", action: "deny" }] } });
  const owner = await connect(gateway, {
    token: "owner",
    handlers: { requestPermission: choose("allow_once") },
  });
  const sessionId = await owner.newSession();
  await owner.prompt(
    sessionId,
    script(
      ["permission"],
      ["permission", { kind: "fetch" }],
      ["permission", { kind: "read", locations: [{ path: ".env" }] }],
    ),
  );
  await owner.call("session/delete", { sessionId });
  await gateway.restart("SIGKILL");

  const { records } = await gateway.audit("owner");
  const user = gateway.nameOf("owner");
  const about = { user, agent: "scripted", sessionId, event: "permission" };
  expect(records.toReversed()).toMatchObject([
    { ...about, decision: "ask", by: "policy", rule: "policy.default", subject: { command: "make" } },
    { ...about, decision: "allow", by: user, rule: "policy.default", subject: { command: "make" } },
    { ...about, decision: "deny", by: "policy", rule: "policy.rules[0]", subject: { kind: "fetch" } },
    { ...about, decision: "deny", by: "policy", rule: "sensitive path", subject: { path: ".env" } },
  ]);
  expect(records.filter(({ at }) => at >= started && at <= new Date().toISOString())).toHaveLength(4);
});

test("a user pages and filters their own records, and an admin everyone's", async () => {
  const gateway = await serveUsers();
  for (const token of ["owner", "stranger"]) {
    const client = await connect(gateway, { token });
    for (let n = 0; n < 4; n++) await client.newSession({ cwd: `../${token}-${n}` }).catch(() => {});
  }
  const paths = async (token, query) =>
    (await gateway.audit(token, query)).records.map(({ subject }) => subject.path);
  await until(async () => expect(await paths("ops")).toHaveLength(8));

  const first = await gateway.audit("owner", { limit: 2 });
  const second = await gateway.audit("owner", { limit: 2, cursor: first.nextCursor });
  expect([...first.records, ...second.records].map(({ subject }) => subject.path)).toEqual(
    [3, 2, 1, 0].map((n) => `../owner-${n}`),
  );
  expect(second.nextCursor).toBeUndefined();

  expect(await paths("owner", { user: "stranger" })).toEqual([]);
  expect(await paths("owner", { user: "" })).toEqual([]);
  const matching = {
    user: "stranger",
    agent: "scripted",
    event: "path",
    decision: "deny",
    since: "2020-01-01",
    until: "2999-01-01T00:00:00Z",
  };
  expect(await paths("ops", matching)).toHaveLength(4);
  const others = {
    agent: "mock",
    event: "mode",
    decision: "allow",
    sessionId: "' or 1=1 --",
    since: "2999-01-01",
    until: "2020-01-01",
  };
  for (const [key, value] of Object.entries(others))
    expect(await paths("ops", { [key]: value }), key).toEqual([]);
  for (const [key, value] of Object.entries({ limit: 5000, cursor: "x", since: "yesterday", session: "s" })) {
    expect(await gateway.audit("ops", { [key]: value })).toMatchObject({
      status: 400,
      detail: expect.stringContaining(key),
    });
  }
});

test("failed sign-ins are counted, kept at shutdown, and shown to admins only", async () => {
  const gateway = await serveUsers();
  for (let n = 0; n < 20; n++) await gateway.audit("mistyped-token");
  expect((await gateway.fetch("/v2/me")).status).toBe(401);
  await gateway.restart();
  const { records } = await gateway.audit("ops", { event: "sign_in" });
  // Two, if the minute turned.
  expect(records.length).toBeLessThanOrEqual(2);
  expect(records.reduce((sum, { subject }) => sum + subject.count, 0)).toBe(20);
  expect(records[0].subject.address).toBe("127.0.0.1");
  expect(JSON.stringify(records) + gateway.stderr).not.toContain("mistyped-token");
  expect((await gateway.audit("owner")).records).toEqual([]);
});

test("the owner is not blamed for a request that their client failed or cancelled, and an admin's acts are recorded", async () => {
  const gateway = await sharedUsers();
  const client = await connectRaw(gateway, { token: "owner" });
  const sessionId = await client.newSession();
  for (const answer of [
    { error: { code: -32601, message: "No" } },
    { result: { outcome: { outcome: "cancelled" } } },
  ]) {
    client.messages = [];
    const turn = client.run(sessionId, ["permission"]);
    await client.post({ id: (await client.received("session/request_permission")).id, ...answer });
    await turn;
  }
  for (const token of ["owner", "ops"])
    await gateway.fetch(`/v2/sessions/${sessionId}/cancel`, { token, method: "POST" });
  await gateway.fetch(`/v2/sessions/${sessionId}`, { token: "ops", method: "DELETE" });
  const [user, by] = [gateway.nameOf("owner"), gateway.nameOf("ops")];
  await until(async () => {
    const { records } = await gateway.audit("owner");
    expect(records.filter(({ decision }) => decision !== "ask").reverse()).toMatchObject([
      { event: "permission", decision: "deny", by: "unattended" },
      { event: "permission", decision: "cancelled", by: "cancel" },
      { event: "session", user, by, sessionId, subject: { action: "cancel" } },
      { event: "session", user, by, sessionId, subject: { action: "delete" } },
    ]);
  });
});

test("a removed user's turn and worker end, and the audit has the change and the request that waited", async () => {
  const gateway = await serveUsers();
  const client = await connectRaw(gateway, { token: "owner" });
  const sessionId = await client.newSession();
  const { pid } = await client.report(sessionId);
  await client.start(sessionId, ["permission"], ["hang"]);
  await client.received("session/request_permission");
  const tokens = [
    ...TOKENS.filter(({ name }) => name !== "owner"),
    { name: "new", token: "new", admin: true },
  ];
  await gateway.reload({ auth: { tokens } });
  await exitOf(pid);
  expect(await (await gateway.fetch(`/v2/sessions/${sessionId}`, { token: "ops" })).json()).toMatchObject({
    state: "idle",
  });
  const { records } = await gateway.audit("ops");
  expect(records.reverse().slice(1)).toMatchObject([
    { event: "user", user: "owner", subject: { change: "removed" } },
    { event: "user", user: "new", subject: { change: "added" } },
    { event: "user", user: "new", subject: { change: "made admin" } },
    { event: "reload", decision: "allow", by: "SIGHUP" },
    { event: "permission", user: "owner", decision: "deny", rule: "the user was removed" },
  ]);

  await gateway.reload({ auth: { tokens }, auditRetention: "10ms" });
  await until(async () => expect((await gateway.audit("ops")).records).toEqual([]));
});
