import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { connect, counted, refusal, script } from "../support/clients/client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { serveUsers, sharedUsers } from "../support/users.ts";

const read = async (gateway, path, token) => (await gateway.fetch(path, { token })).json();
const said = ({ messages }) => messages.map(({ params }) => params.update?.content?.text ?? "").join("");

/** The owner's turn waits on a permission request that their client never answers. */
async function ownerWaiting(config, settings, start = sharedUsers) {
  const gateway = await start(config, settings);
  const owner = await connect(gateway, {
    token: "owner",
    handlers: { requestPermission: () => new Promise(() => {}) },
  });
  const sessionId = await owner.newSession();
  const turn = owner.prompt(sessionId, script(["permission", { title: "make all" }]));
  // Polling the gateway for it would use up a rate limit.
  await until(() => expect(owner.inbound.at(-1).method).toBe("session/request_permission"));
  const { approvals } = await read(gateway, "/v2/approvals", "owner");
  expect(approvals).toHaveLength(1);
  return { gateway, owner, sessionId, turn, approval: approvals[0] };
}

test("sessions are listed a page at a time, the latest first, and an admin sees everyone's", async () => {
  const gateway = await sharedUsers({ agents: { scripted: scripted({ pool: { sessionsPerProcess: 8 } }) } });
  const owner = await connect(gateway, { token: "owner" });
  const ids = [await owner.newSession(), await owner.newSession(), await owner.newSession()];
  await (await connect(gateway, { token: "stranger" })).newSession();
  await owner.prompt(ids[0], "Mend the build");

  const first = await read(gateway, "/v2/sessions?limit=2", "owner");
  const second = await read(gateway, `/v2/sessions?limit=2&cursor=${first.nextCursor}`, "owner");
  expect([...first.sessions, ...second.sessions].map(({ id }) => id)).toEqual([ids[0], ids[2], ids[1]]);
  expect(second.nextCursor).toBeUndefined();
  expect(first.sessions[0].bytes).toBeGreaterThan(first.sessions[1].bytes);
  expect(await read(gateway, `/v2/sessions/${ids[0]}`, "owner")).toEqual({
    ...{ id: ids[0], user: gateway.nameOf("owner"), agent: "scripted", cwd: gateway.workspaceOf("owner") },
    ...{ title: "Mend the build", state: "idle", turns: 1, bytes: first.sessions[0].bytes },
    ...{ createdAt: expect.stringMatching(/^\d{4}-.*Z$/), updatedAt: first.sessions[0].updatedAt },
  });
  expect((await read(gateway, "/v2/sessions", "ops")).sessions).toHaveLength(4);
  expect(
    (await read(gateway, `/v2/sessions?user=${gateway.nameOf("stranger")}`, "ops")).sessions,
  ).toHaveLength(1);
  expect(await read(gateway, `/v2/sessions?user=${gateway.nameOf("owner")}`, "stranger")).toEqual({
    sessions: [],
  });
  for (const query of ["limit=0", "cursor=x", "agent=%00", "limt=2"])
    expect((await gateway.fetch(`/v2/sessions?${query}`, { token: "owner" })).status, query).toBe(400);
});

test("history is paged by turn, whole, and without what is hidden", async () => {
  const gateway = await sharedGateway();
  const client = await connect(gateway);
  const id = await client.newSession();
  const turns = (query) => read(gateway, `/v2/sessions/${id}/turns?${query}`);
  expect(await turns("")).toEqual({ turns: [] });
  const burst = script(["burst", 20_000, 40]);
  for (const text of ["one", "two", burst]) await client.prompt(id, text);
  await client.prompt(id, "secret", { _meta: { "acp-gateway": { hidden: "turn" } } });
  await client.prompt(id, "five");

  const last = await turns("limit=3");
  expect(last.turns.map(({ turn }) => turn)).toEqual([3, 4, 5]);
  expect(last.turns.map(said)).toEqual([burst + counted(20_000, 40), "", "fivefive"]);
  const older = await turns(`limit=3&before=${last.before}`);
  expect(older.turns.map(said)).toEqual(["oneone", "twotwo"]);
  expect(older.before).toBeUndefined();
  expect(older.turns[1].messages.map(({ method }) => method)).toEqual([
    ...["_gateway/turn_started", "session/update", "session/update", "_gateway/turn_ended"],
  ]);
  expect(await turns("before=1")).toEqual({ turns: [] });
  expect((await turns("limit=1&before=99")).turns.map(({ turn }) => turn)).toEqual([5]);
});

test.each(["owner", "ops"])("%s answers a waiting request over REST, once", async (token) => {
  const { gateway, sessionId, turn, approval } = await ownerWaiting();
  expect(approval).toMatchObject({
    sessionId,
    user: gateway.nameOf("owner"),
    agent: "scripted",
    toolCall: { title: "make all" },
  });
  const answer = (optionId) => gateway.fetch(`/v2/approvals/${approval.id}`, { token, json: { optionId } });

  expect(await (await answer("yes")).json()).toMatchObject({
    status: 400,
    detail: expect.stringContaining("allow_once"),
  });
  expect((await answer("allow_once")).status).toBe(204);
  expect(await (await answer("reject_once")).json()).toMatchObject({
    status: 404,
    code: "approval_not_found",
  });
  expect((await turn).text).toBe("allow_once");
  await until(async () =>
    expect((await gateway.audit("owner")).records[0]).toMatchObject({
      decision: "allow",
      by: gateway.nameOf(token),
    }),
  );
});

test("a session is cancelled and deleted over REST, and a cancel is never rate-limited", async () => {
  const { gateway, owner, sessionId, turn } = await ownerWaiting({}, { requestsPerMinute: 5 });
  const path = `/v2/sessions/${sessionId}`;
  const limited = await until(async () => {
    const response = await gateway.fetch(path, { token: "owner" });
    expect(response.status).toBe(429);
    return response;
  });
  expect(Number(limited.headers.get("retry-after"))).toBeGreaterThan(0);
  expect((await gateway.fetch(`${path}/cancel`, { token: "owner", method: "POST" })).status).toBe(204);
  expect((await turn).stopReason).toBe("cancelled");

  expect((await gateway.fetch(path, { token: "ops", method: "DELETE" })).status).toBe(204);
  expect(await read(gateway, path, "ops")).toMatchObject({ status: 404, code: "session_not_found" });
  await expect(owner.call("session/cancel", { sessionId })).rejects.toMatchObject(
    refusal("session_not_found"),
  );
});

test("on every route in /openapi.json, a token is needed and another user's id is unknown", async () => {
  const { gateway, sessionId, turn, approval } = await ownerWaiting();
  const { paths } = await read(gateway, "/openapi.json", "stranger");
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { security }]) => ({
      path,
      method: method.toUpperCase(),
      security,
    })),
  );
  const open = routes.filter(({ security }) => security?.length === 0);
  expect(open.map(({ path }) => path).sort()).toEqual([
    "/.well-known/oauth-protected-resource",
    "/.well-known/oauth-protected-resource/mcp",
    "/v1/health",
    "/v2/health",
    "/v2/hooks/{repository}",
    "/v2/ready",
  ]);
  for (const { path, method } of routes.filter((route) => !open.includes(route)))
    expect((await gateway.fetch(path, { method })).status, `${method} ${path}`).toBe(401);

  const withId = routes.filter(({ path }) => /^\/v2\/.*\{id\}/.test(path));
  expect(withId.length).toBeGreaterThan(10);
  for (const { path, method } of withId) {
    const isApproval = path.includes("approvals");
    const isSharing = method === "PUT" && path.endsWith("viewers");
    const json = isApproval
      ? { optionId: "allow_once" }
      : isSharing
        ? { users: [] }
        : method === "POST"
          ? {}
          : undefined;
    const ask = async (id) =>
      (await gateway.fetch(path.replace("{id}", id), { token: "stranger", method, json })).json();
    const answer = await ask(isApproval ? approval.id : sessionId);
    expect(answer.status, `${method} ${path}`).toBe(404);
    expect(answer).toEqual(await ask(randomUUID()));
  }
  expect(await read(gateway, "/v2/approvals", "stranger")).toEqual({ approvals: [] });
  await gateway.fetch(`/v2/approvals/${approval.id}`, { token: "owner", json: { optionId: "reject_once" } });
  expect(await turn).toMatchObject({ stopReason: "end_turn", text: "reject_once" });
});

test("/v2/me, /v2/agents and /metrics tell what has happened", async () => {
  const { gateway, owner, sessionId, turn, approval } = await ownerWaiting(
    {},
    { agents: ["scripted"] },
    serveUsers,
  );
  expect(await read(gateway, "/v2/me", "owner")).toEqual({
    name: "owner",
    admin: false,
    workspace: gateway.workspaceOf("owner"),
  });
  expect((await read(gateway, "/v2/agents", "owner")).agents).toEqual([
    {
      ...{
        name: "scripted",
        default: true,
        version: "1",
        lastStartedAt: expect.any(String),
        lastFailure: null,
        firstTokenMs: null,
        breaker: { state: "closed", retryAfterMs: 0 },
      },
      pool: { processes: 1, spares: 0, busy: 1, sessions: 1, queued: 0, maxProcesses: 16 },
    },
  ]);
  await gateway.fetch(`/v2/approvals/${approval.id}`, { token: "owner", json: { optionId: "allow_once" } });
  await turn;
  await owner.prompt(sessionId, script(["exit", 1])).catch(() => {});
  const mock = await connect(gateway, { token: "ops", agent: "mock" });
  await mock.prompt(await mock.newSession(), "hello");

  expect((await read(gateway, "/v2/agents", "owner")).agents[0].firstTokenMs.median).toBeGreaterThan(0);
  const metrics = await (await gateway.fetch("/metrics", { token: "stranger" })).text();
  for (const line of [
    'turns_total{agent="scripted",outcome="end_turn"} 1',
    'turns_total{agent="scripted",outcome="agent_exited"} 1',
    'policy_decisions_total{agent="scripted",event="permission",decision="allow"} 1',
    'first_token_seconds_count{agent="scripted"} 1',
    'pool_processes{agent="mock"} 1',
    'pool_queued{agent="mock"} 0',
    'breaker_open{agent="scripted"} 0',
    'sessions{agent="scripted",state="hibernating"} 1',
    "connections 2",
  ])
    expect(metrics).toContain(`\nacp_gateway_${line}\n`);
  expect(metrics).toMatch(/^nodejs_eventloop_lag_seconds /m);
  expect(metrics).not.toContain(sessionId);
});

test("a trace holds both directions as JSON Lines, less secrets", async () => {
  const agent = scripted({
    trace: true,
    env: { MY_API_KEY: "sk-very-secret-value" },
    credentials: ["MY_API_KEY"],
  });
  const gateway = await sharedGateway({ agents: { scripted: agent } });
  const client = await connect(gateway);
  const id = await client.newSession();
  expect((await client.prompt(id, script(["report"]))).text).toContain("sk-very-secret-value");

  const trace = await (await gateway.fetch(`/v2/sessions/${id}/trace`)).text();
  const lines = trace
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines.slice(-3).map(({ direction, message }) => [direction, message.method])).toEqual([
    ["to-agent", "session/prompt"],
    ["from-agent", "session/update"],
    ["from-agent", undefined],
  ]);
  expect(trace).not.toContain("sk-very-secret-value");
});
