import { ACP } from "../../client/methods.ts";
import { hasOperatorCredentials } from "../launch/variables.ts";
import { version } from "../package.ts";
import { logIfFault } from "../rpc/errors.ts";
import { checkKeptSize } from "../rpc/limits.ts";
import { type Params, withGatewayMeta, withoutGatewayMeta } from "../rpc/message.ts";
import { passedMeta, profileOf } from "../sessions/binding/setup.ts";
import { forward } from "../sessions/forward.ts";
import { checkPassed } from "../sessions/passed-methods.ts";
import type { Pool } from "../workers/pool.ts";
import type { Pools } from "../workers/pools.ts";
import { secretsInSignIn } from "../workers/sign-ins.ts";
import type { Slot } from "../workers/slot.ts";
import { advertised } from "./advertised.ts";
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
