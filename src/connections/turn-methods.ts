import { type Params, withoutGatewayMeta } from "../rpc/message.ts";
import { forwardNotification, forwardRequest } from "../sessions/forward.ts";
import { checkStorageQuota } from "../sessions/quotas.ts";
import type { Session } from "../sessions/session.ts";
import { resultOf, type Turn } from "../sessions/turn.ts";
import { type Connection, streamGap } from "./connection.ts";
import type { ConnectionCall } from "./methods.ts";
import { parseParams, promptParams, sessionParams } from "./params.ts";
import { ownSession } from "./session-methods.ts";

/* The methods that act within a session. */

export async function prompt(call: ConnectionCall, raw: Params): Promise<Params> {
  const { client } = call;
  const admission = admit(call, raw);
  client.admissions.add(admission);
  const { session, turn } = await admission.finally(() => client.admissions.delete(admission));
  const outcome = await turn.ended;
  // A load in the meantime may have left the cursor held, and the answer must follow the last update.
  client.attachments.get(session.id)?.goLive();
  return resultOf(outcome);
}

export async function cancel(client: Connection, raw: Params): Promise<void> {
  const params = parseParams(sessionParams, raw);
  await Promise.allSettled(client.admissions);
  const session = await client.core.sessions.open(client.user, params.sessionId);
  await session.cancel(withoutGatewayMeta(params));
}

export async function requestInSession(
  call: ConnectionCall,
  method: string,
  params: Params,
): Promise<unknown> {
  return forwardRequest(await joined(call, params), call, method, params);
}

export async function notifyInSession(call: ConnectionCall, method: string, params: Params): Promise<void> {
  return forwardNotification(await joined(call, params), call, method, params);
}

async function admit(call: ConnectionCall, raw: Params): Promise<{ session: Session; turn: Turn }> {
  const { client } = call;
  const params = parseParams(promptParams, raw);
  const session = await ownSession(call, params.sessionId);
  if (client.hasUntoldGap) {
    client.hasUntoldGap = false;
    throw streamGap();
  }
  client.core.pools.get(client.user, session.record.agent);
  await checkStorageQuota(client.core.store.sessions, client.user);
  join(client, session);
  return { session, turn: session.startTurn(call, params) };
}

async function joined({ client }: ConnectionCall, params: Params): Promise<Session> {
  const session = await client.core.sessions.open(client.user, parseParams(sessionParams, params).sessionId);
  join(client, session);
  return session;
}

/** Whoever acts in a session hears what follows, with or without a load. */
function join(client: Connection, session: Session): void {
  const attached = client.attachments.get(session.id);
  (attached ?? client.attach(session)).goLive();
  if (!attached) void client.core.connections.save(client);
}
