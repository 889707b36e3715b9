import { expect, test } from "vitest";
import { choose, connect, script } from "./support/client.ts";
import { until } from "./support/gateway.ts";
import { serveUsers } from "./support/users.ts";

test("each decision and answer is kept with who, what, which rule and when", async () => {
  const started = new Date().toISOString();
  const gateway = await serveUsers({ policy: { rules: [{ kind: "fetch", action: "deny" }] } });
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
  const about = { user: "owner", agent: "scripted", sessionId, event: "permission" };
  expect(records.toReversed()).toMatchObject([
    { ...about, decision: "ask", by: "policy", rule: "policy.default", subject: { command: "make" } },
    { ...about, decision: "allow", by: "owner", rule: "policy.default", subject: { command: "make" } },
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
  await gateway.restart();
  const { records } = await gateway.audit("ops", { event: "sign_in" });
  // Two, if the minute turned.
  expect(records.length).toBeLessThanOrEqual(2);
  expect(records.reduce((sum, { subject }) => sum + subject.count, 0)).toBe(20);
  expect(records[0].subject.address).toBe("127.0.0.1");
  expect(JSON.stringify(records) + gateway.stderr).not.toContain("mistyped-token");
  expect((await gateway.audit("owner")).records).toEqual([]);
});
