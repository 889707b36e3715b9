import type { Logger } from "pino";
import { ACP, GATEWAY, GATEWAY_PREFIX } from "../../client/methods.ts";
import type { Config } from "../config/schema.ts";
import { Refusal } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import type { Params } from "../rpc/message.ts";
import type { ClientRequest } from "../sessions/client.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { Store } from "../store/store.ts";
import type { Meter } from "../usage/meter.ts";
import type { RequestRates } from "../users/rate.ts";
import type { Shares } from "../users/shares.ts";
import type { Pools } from "../workers/pools.ts";
import { authenticate, forwardToAgent, initialize, logout } from "./agent-methods.ts";
import type { Connection } from "./connection.ts";
import {
  closeSession,
  deleteSession,
  forkSession,
  listSessions,
  loadSession,
  newSession,
} from "./session-methods.ts";
import { cancel, forwardToSession, prompt, verify, withdraw } from "./turn-methods.ts";

export type ConnectionRequest = ClientRequest & { client: Connection };

/** What the handlers use. Each names its own part of this in its first parameter. */
export interface MethodContext {
  readonly config: Config;
  readonly rates: RequestRates;
  readonly shares: Shares;
  readonly sessions: Sessions;
  readonly pools: Pools;
  readonly meter: Meter;
  readonly store: Store;
  readonly logger: Logger;
}

export type Method = (
  context: MethodContext,
  request: ConnectionRequest,
  params: Params,
  method: string,
) => Promise<unknown>;

/** The memory that a message takes while it is being handled, besides its own. */
const WAITING_COST = 4096;

/** What the gateway answers itself, or has a hand in. All else is passed on. */
const METHODS = new Map<string, Method>([
  [ACP.initialize, initialize],
  [ACP.authenticate, authenticate],
  [ACP.logout, logout],
  [ACP.newSession, newSession],
  [ACP.forkSession, forkSession],
  [ACP.loadSession, loadSession],
  [ACP.resumeSession, loadSession],
  [ACP.listSessions, listSessions],
  [ACP.closeSession, closeSession],
  [ACP.deleteSession, deleteSession],
  [ACP.prompt, prompt],
  [GATEWAY.verify, verify],
  [GATEWAY.withdraw, withdraw],
]);

export const handleRequest: Method = async (context, request, params, method) => {
  const { rates, shares, sessions } = context;
  const { client } = request;
  if (method === ACP.cancel) return cancel(sessions, client, params).then(() => ({}));
  if (method === GATEWAY.ping) return {};
  rates.take(client.user);
  checkCallable(client, method);
  const own = METHODS.get(method);
  // Sent on, it would reach the agent without the checks that the request gets.
  if (own && request.isNotification)
    throw new Refusal("invalid_request", `${method} is a request. Give it an id.`);
  const handler = own ?? (params.sessionId == null ? forwardToAgent : forwardToSession);
  const { incoming } = shares.of(client.user.name);
  using _held = incoming.reserve(WAITING_COST + sizeOf([method, params]));
  return await handler(context, request, params, method);
};

function checkCallable({ state }: Connection, method: string): void {
  if (state === "expired")
    throw new Refusal("token_expired", "Your token has expired. Connect again with a new one.");
  if ((state === "new") !== (method === ACP.initialize)) {
    throw new Refusal(
      "invalid_request",
      state === "new" ? "Send initialize first." : "This connection is initialized already.",
    );
  }
  if (method.startsWith(GATEWAY_PREFIX) && !METHODS.has(method))
    throw new Refusal("method_not_found", "The gateway has no such method.");
}
