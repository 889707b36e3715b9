import type { AgentConfig } from "../config/agent-schema.ts";
import { hasOperatorCredentials } from "../launch/environment.ts";
import { version } from "../package.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params, withGatewayMeta, withoutGatewayMeta } from "../rpc/message.ts";
import { requestWithin } from "../sessions/forward.ts";
import { PROTOCOL_VERSION, passedMeta, profileOf } from "../sessions/setup.ts";
import type { Pool } from "../workers/pool.ts";
import type { Seat } from "../workers/seat.ts";
import { secretsInSignIn } from "../workers/sign-ins.ts";
import type { ConnectionCall } from "./methods.ts";
import { agentNamedIn, helloParams, parseParams } from "./params.ts";

/* The methods that are about an agent and not about a session. */

export async function initialize(call: ConnectionCall, params: Params): Promise<Params> {
  const { client } = call;
  const { pools, logger } = client.core;
  client.hello = parseParams(helloParams, params);
  client.agent = agentNamedIn(params) ?? client.agent;
  const pool = pools.get(client.user, client.agent);
  client.isInitialized = true;
  pool.expect(client.user);
  const remembered = await pools.greetings
    .recall(pool.agent, profileOf(client.hello, pool.agent))
    .catch(() => undefined);
  const greeting =
    remembered ??
    (await visit(call, pool, async ({ worker }) => worker.greeting ?? {}).catch((error: unknown) => {
      // A default agent that is down must not lock a client out of the others, or out of its history.
      if (client.agent === undefined && pools.of(client.user).length > 1) return {};
      client.isInitialized = false;
      throw error;
    }));
  logger.debug(
    { user: client.user.name, connection: client.uid, agent: pool.agent.name },
    "client connected",
  );
  const agents = pools.of(client.user).map(({ agent }) => agent.name);
  return withGatewayMeta(asGateway(greeting, pool.agent), { version, agent: pool.agent.name, agents });
}

export async function authenticate(call: ConnectionCall, params: Params): Promise<unknown> {
  const pool = poolFor(call, params);
  if (hasOperatorCredentials(pool.agent)) return {};
  const { pools, config } = call.client.core;
  const signIn = { ...params, _meta: passedMeta(params, pool.agent) };
  return visit(call, pool, async (seat) => {
    seat.worker.scrubber.learn(secretsInSignIn(signIn));
    const result = await requestWithin(config.timeouts.ask, seat, call, "authenticate", signIn);
    pools.signIns.remember(seat.worker, signIn);
    return result;
  });
}

export async function logout(call: ConnectionCall, params: Params): Promise<unknown> {
  const pool = poolFor(call, params);
  if (hasOperatorCredentials(pool.agent)) return {};
  const { user, core } = call.client;
  core.pools.signIns.forget(user.name, pool.agent.name);
  try {
    return await visit(call, pool, (seat) =>
      requestWithin(core.config.timeouts.start, seat, call, "logout", {}),
    );
  } finally {
    // The user's other workers still hold the login.
    for (const worker of pool.workers) if (worker.user.name === user.name) worker.retire();
  }
}

export async function forwardToAgent(
  call: ConnectionCall,
  method: string,
  params: Params,
  kind: "request" | "notification" = "request",
): Promise<unknown> {
  const pool = poolFor(call, params);
  const { core } = call.client;
  if (!passesMethod(pool.agent, method)) {
    throw new Refusal(
      "method_not_found",
      `${method.slice(0, 100)} names no session, so it reaches the agent only if agents.${pool.agent.name}.passMethods lists it.`,
    );
  }
  return visit(call, pool, async (seat) => {
    await core.pools.signIns.apply(seat, call);
    if (kind === "notification") return seat.worker.link.notify(method, withoutGatewayMeta(params));
    return requestWithin(core.config.timeouts.stall, seat, call, method, withoutGatewayMeta(params));
  });
}

export function poolFor({ client }: ConnectionCall, params: Params): Pool {
  return client.core.pools.get(client.user, agentNamedIn(params) ?? client.agent);
}

async function visit<T>(
  { client, signal }: ConnectionCall,
  pool: Pool,
  work: (seat: Seat) => Promise<T>,
): Promise<T> {
  const seat = await pool.acquire(
    { user: client.user, profile: profileOf(client.hello, pool.agent) },
    signal,
  );
  try {
    return await work(seat);
  } finally {
    seat.leave();
  }
}

/** The agent's own answer, plus what the gateway does for every agent and less what it does not pass on. */
function asGateway(greeting: Params, agent: AgentConfig): Params {
  const { providers, auth, sessionCapabilities, ...abilities } = fieldsOf(greeting.agentCapabilities);
  const { archive: _archive, ...inSessions } = fieldsOf(sessionCapabilities);
  const { status, ...signing } = fieldsOf(auth);
  const isSignedIn = hasOperatorCredentials(agent);
  return {
    agentInfo: { name: "acp-gateway", version },
    ...greeting,
    protocolVersion: PROTOCOL_VERSION,
    authMethods: isSignedIn ? [] : (greeting.authMethods ?? []),
    agentCapabilities: {
      ...abilities,
      loadSession: true,
      sessionCapabilities: { ...inSessions, list: {}, resume: {}, close: {}, delete: {} },
      providers: passesMethod(agent, "providers/list") ? providers : undefined,
      auth:
        auth && !isSignedIn
          ? { ...signing, status: passesMethod(agent, "auth/status") ? status : undefined }
          : undefined,
    },
  };
}

function passesMethod({ passMethods }: AgentConfig, method: string): boolean {
  return passMethods.some((listed) =>
    listed.endsWith("*") ? method.startsWith(listed.slice(0, -1)) : method === listed,
  );
}
