import type { AgentCapabilities, SessionCapabilities } from "@agentclientprotocol/sdk/unstable";
import { ACP } from "../../client/methods.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { hasOperatorCredentials } from "../launch/variables.ts";
import { version } from "../package.ts";
import { logIfFault } from "../rpc/errors.ts";
import { checkKeptSize } from "../rpc/limits.ts";
import { fieldsOf, isObject, type Params, withGatewayMeta, withoutGatewayMeta } from "../rpc/message.ts";
import { PROTOCOL_VERSION, passedMeta, profileOf } from "../sessions/binding/setup.ts";
import { checkPassed, forward, passesMethod } from "../sessions/forward.ts";
import type { Pool } from "../workers/pool.ts";
import type { Pools } from "../workers/pools.ts";
import { secretsInSignIn } from "../workers/sign-ins.ts";
import type { Slot } from "../workers/slot.ts";
import type { ConnectionRequest, Method } from "./methods.ts";
import { agentNamedIn, initializeParams, parseParams } from "./params.ts";

/* The methods that are about an agent and not about a session. */

export const initialize: Method = async ({ pools, logger }, request, params) => {
  const { client } = request;
  checkKeptSize("the parameters of initialize", params);
  const checked = parseParams(initializeParams, params);
  const agent = agentNamedIn(params) ?? client.agent;
  const pool = pools.get(client.user, agent);
  client.initialize(checked, agent);
  pool.expect(client.user);
  const initializeResult = await initializeResultOf(request, pool).catch((error: unknown) => {
    // A default agent that is down must not lock a client out of the others, or out of its history.
    if (client.agent === undefined && pools.of(client.user).length > 1) return {};
    client.failInitialize();
    throw error;
  });
  logger.debug(
    { user: client.user.name, connection: client.uid, agent: pool.agent.name },
    "client connected",
  );
  const agents = pools.of(client.user).map(({ agent }) => agent.name);
  return withGatewayMeta(advertised(initializeResult, pool.agent), {
    version,
    agent: pool.agent.name,
    agents,
  });
};

export const authenticate: Method = async ({ config, pools }, request, params) => {
  const pool = poolFor(pools, request, params);
  if (hasOperatorCredentials(pool.agent)) return {};
  const signIn = { ...params, _meta: passedMeta(params, pool.agent) };
  checkKeptSize("the parameters of authenticate", signIn);
  using slot = await borrowSlot(request, pool);
  slot.keepSecret(secretsInSignIn(signIn));
  const result = await forward(config.timeouts.ask, slot, request, ACP.authenticate, signIn);
  pool.signIns.remember(slot, signIn);
  return result;
};

export const logout: Method = async ({ config, pools }, request, params) => {
  const pool = poolFor(pools, request, params);
  if (hasOperatorCredentials(pool.agent)) return {};
  const { user } = request.client;
  pool.signIns.forget(user.name);
  try {
    using slot = await borrowSlot(request, pool);
    return await forward(config.timeouts.start, slot, request, ACP.logout, {});
  } finally {
    // The user's other workers still hold the login.
    for (const worker of pool.workersFor(user)) worker.retire();
  }
};

export const forwardToAgent: Method = async ({ config, pools }, request, params, method) => {
  const pool = poolFor(pools, request, params);
  checkPassed(pool.agent, method, false);
  using slot = await borrowSlot(request, pool);
  await pool.signIns.apply(slot, request);
  return await forward(config.timeouts.stall, slot, request, method, withoutGatewayMeta(params));
};

export function poolFor(pools: Pools, { client }: ConnectionRequest, params: Params): Pool {
  return pools.get(client.user, agentNamedIn(params) ?? client.agent);
}

/** Only an answer that is not remembered takes a worker. */
async function initializeResultOf(request: ConnectionRequest, pool: Pool): Promise<Params> {
  const profile = profileOf(request.client.initializeParams, pool.agent);
  const remembered = await pool.initializeCache.recall(pool.agent, profile).catch(logIfFault);
  if (remembered) return remembered;
  using slot = await borrowSlot(request, pool);
  return slot.initializeResult;
}

function borrowSlot({ client, signal }: ConnectionRequest, pool: Pool): Promise<Slot> {
  return pool.acquire({ user: client.user, profile: profileOf(client.initializeParams, pool.agent) }, signal);
}

/** The agent's answer to `initialize`, plus what the gateway does for every agent and less what it refuses. */
function advertised(answer: Params, agent: AgentConfig): Params {
  const { providers, auth, sessionCapabilities, _meta, ...abilities } = fieldsOf<AgentCapabilities>(
    answer.agentCapabilities,
  );
  const { archive: _archive, options, ...inSessions } = fieldsOf<SessionCapabilities>(sessionCapabilities);
  const { status, ...signing } = fieldsOf(auth);
  const ifPassed = (method: string, capability: unknown) =>
    passesMethod(agent, method) ? capability : undefined;
  const isSignedIn = hasOperatorCredentials(agent);
  const authMethods = Array.isArray(answer.authMethods) ? answer.authMethods : [];
  return {
    agentInfo: { name: "acp-gateway", version },
    ...answer,
    protocolVersion: PROTOCOL_VERSION,
    authMethods: isSignedIn ? [] : authMethods.filter((method) => !needsTerminal(fieldsOf(method))),
    agentCapabilities: {
      ...abilities,
      loadSession: true,
      sessionCapabilities: {
        ...inSessions,
        list: {},
        resume: {},
        close: {},
        delete: {},
        options: ifPassed(ACP.sessionOptions, options),
      },
      providers: ifPassed(ACP.listProviders, providers),
      auth: auth && !isSignedIn ? { ...signing, status: ifPassed(ACP.authStatus, status) } : undefined,
      _meta: withoutQueueing(_meta),
    },
  };
}

/** Such a login runs the agent's program on the client's machine, where neither it nor its home is. */
function needsTerminal({ type, _meta }: Params): boolean {
  return type === "terminal" || fieldsOf(_meta)["terminal-auth"] !== undefined;
}

/** The gateway refuses a plain prompt during a turn, whichever vendor's key promises to queue it. */
function withoutQueueing(meta: unknown): unknown {
  if (!isObject(meta)) return meta;
  const { promptQueueing: _queueing, ...rest } = meta;
  return Object.fromEntries(Object.entries(rest).map(([key, value]) => [key, withoutQueueing(value)]));
}
