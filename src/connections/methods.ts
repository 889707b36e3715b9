import { Refusal, RpcError } from "../rpc/errors.ts";
import { GATEWAY_METHODS, type Params } from "../rpc/message.ts";
import type { Call } from "../sessions/client.ts";
import { authenticate, forwardToAgent, initialize, logout } from "./agent-methods.ts";
import type { Connection } from "./connection.ts";
import {
  closeSession,
  deleteSession,
  forkSession,
  listSessions,
  loadSession,
  newSession,
  resumeSession,
} from "./session-methods.ts";
import { cancel, notifyInSession, prompt, requestInSession } from "./turn-methods.ts";

export type ConnectionCall = Call & { client: Connection };
type Method = (call: ConnectionCall, params: Params) => Promise<unknown>;

/** What the gateway answers itself, or has a hand in. All else is passed on. */
const METHODS = new Map<string, Method>([
  ["initialize", initialize],
  ["authenticate", authenticate],
  ["logout", logout],
  ["session/new", newSession],
  ["session/fork", forkSession],
  ["session/load", loadSession],
  ["session/resume", resumeSession],
  ["session/list", listSessions],
  ["session/close", closeSession],
  ["session/delete", deleteSession],
  ["session/prompt", prompt],
]);

export async function handleRequest(call: ConnectionCall, method: string, params: Params): Promise<unknown> {
  const { client } = call;
  if (method === "session/cancel") return cancel(client, params).then(() => ({}));
  if (method === `${GATEWAY_METHODS}ping`) return {};
  client.core.rates.take(client.user);
  checkCallable(client, method);
  const own = METHODS.get(method);
  if (own) return own(call, params);
  return params.sessionId == null
    ? forwardToAgent(call, method, params)
    : requestInSession(call, method, params);
}

/** A notification has no answer, so a refusal can only be logged. */
export async function handleNotification(client: Connection, method: string, params: Params): Promise<void> {
  try {
    if (method === "session/cancel") return await cancel(client, params);
    client.core.rates.take(client.user);
    checkCallable(client, method);
    // Sent on, it would reach the agent without the checks that the request gets.
    if (METHODS.has(method)) throw new Refusal("invalid_request", `${method} is a request. Give it an id.`);
    const call = { client, id: "", signal: new AbortController().signal };
    await (params.sessionId == null
      ? forwardToAgent(call, method, params, "notification")
      : notifyInSession(call, method, params));
  } catch (error) {
    const code = error instanceof Refusal ? error.reason : error instanceof RpcError ? error.code : undefined;
    const fields = { user: client.user.name, connection: client.uid, method: method.slice(0, 100), code };
    client.core.logger.warn(fields, "a notification was not passed on");
  }
}

function checkCallable(client: Connection, method: string): void {
  if (client.isInitialized === (method === "initialize")) {
    const fix = client.isInitialized ? "This connection is initialized already." : "Send initialize first.";
    throw new Refusal("invalid_request", fix);
  }
  if (method.startsWith(GATEWAY_METHODS))
    throw new Refusal("method_not_found", "The gateway has no such method.");
}
