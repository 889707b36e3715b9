import { unlessAborted } from "../async/waiting.ts";
import { resultOf } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { type Params, withoutGatewayMeta } from "../rpc/message.ts";
import { verify as verifyCheckout } from "../sessions/files/checkout-actions.ts";
import { checkPassed, forwardInSession } from "../sessions/forward.ts";
import { checkStorageQuota } from "../sessions/quotas.ts";
import type { Session } from "../sessions/session.ts";
import type { Sessions } from "../sessions/sessions.ts";
import { choiceOf } from "../sessions/turns/turn-usage.ts";
import type { Connection } from "./connection.ts";
import type { Method } from "./methods.ts";
import { parseParams, promptParams, sessionParams } from "./params.ts";
import { ownSession } from "./session-methods.ts";

/* The methods that act within a session. */

export const prompt: Method = async ({ sessions, pools, store, meter }, request, raw) => {
  const { client } = request;
  const admit = async () => {
    const params = parseParams(promptParams, raw);
    const session = await ownSession(sessions, request, raw);
    pools.get(client.user, session.record.agent);
    await checkStorageQuota(store.sessions, client.user, sizeOf(params.prompt));
    await meter.admitPrompt(choiceOf(session.record));
    join(client, session);
    return { session, turn: session.startTurn(request, params) };
  };
  const admission = admit();
  client.admissions.add(admission);
  const { session, turn } = await admission.finally(() => client.admissions.delete(admission));
  const outcome = await turn.ended;
  // A load in the meantime may have left the cursor held, and the answer must follow the last update.
  client.attachments.get(session.id)?.goLive();
  return resultOf(outcome);
};

export async function cancel(sessions: Sessions, client: Connection, raw: Params): Promise<void> {
  const params = parseParams(sessionParams, raw);
  await Promise.allSettled(client.admissions);
  const session = await sessions.open(client.user, params.sessionId);
  session.cancel(withoutGatewayMeta(params));
}

/** Runs the `verify` of the session's repository, for as long as the client waits. */
export const verify: Method = async ({ sessions }, request, raw) => {
  const session = await ownSession(sessions, request, raw);
  // A client that lost its socket asks again, while its first `verify` is still being stopped.
  while (session.fileOperation) await unlessAborted(session.fileOperation, request.signal);
  return { verify: await verifyCheckout(session, request.signal) };
};

export const forwardToSession: Method = async ({ sessions, pools }, request, params, method) => {
  const { client } = request;
  const { sessionId } = parseParams(sessionParams, params);
  const session = await sessions.open(client.user, sessionId);
  checkPassed(pools.get(client.user, session.record.agent).agent, method, true);
  join(client, session);
  return forwardInSession(session, request, method, params);
};

/** Whoever acts in a session hears what follows, with or without a load. */
function join(client: Connection, session: Session): void {
  (client.attachments.get(session.id) ?? client.attach(session)).goLive();
}
