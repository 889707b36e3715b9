import { unlessAborted } from "../async/waiting.ts";
import { isRefusal, resultOf } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { gatewayMetaOf, type Params, withoutGatewayMeta } from "../rpc/message.ts";
import { verify as verifyCheckout } from "../sessions/files/checkout-actions.ts";
import { checkPassed, forwardInSession } from "../sessions/forward.ts";
import type { Session } from "../sessions/session.ts";
import type { Sessions } from "../sessions/sessions.ts";
import { admitPrompt } from "../sessions/turns/admission.ts";
import type { Connection } from "./connection.ts";
import type { Method } from "./methods.ts";
import { parseParams, promptParams, sessionParams, withdrawParams } from "./params.ts";
import { ownSession } from "./session-methods.ts";

/* The methods that act within a session. */

export const prompt: Method = async (context, request, raw) => {
  const { client } = request;
  const admit = async () => {
    const params = parseParams(promptParams, raw);
    const mayWait = gatewayMetaOf(params).whenBusy !== undefined;
    // Prompts that are sent together keep their order.
    if (mayWait) await Promise.allSettled(client.admissions);
    const session = await ownSession(context.sessions, request, raw);
    await admitPrompt(context, client.user, session.record, sizeOf(params.prompt));
    const isFirst = !mayWait || (await goesFirst(session, client));
    join(client, session);
    const waits = mayWait && !(isFirst && session.isFreeFor(client.driver));
    const { outcome } = waits
      ? await session.queuePrompt(request, params)
      : { outcome: session.startTurn(request, params).ended };
    return { session, outcome };
  };
  const admission = admit();
  client.admissions.add(admission);
  const { session, outcome: ending } = await admission.finally(() => client.admissions.delete(admission));
  const outcome = await ending;
  // A load in the meantime may have left the cursor held, and the answer must follow the last update.
  client.attachments.get(session.id)?.goLive();
  return resultOf(outcome);
};

/** Whether no prompt waits, and no other node is at work in the session. */
async function goesFirst(session: Session, { driver }: Connection): Promise<boolean> {
  await session.queue.refresh();
  if (session.queue.shown.length > 0 || !session.isFreeFor(driver)) return false;
  try {
    await session.log.claim();
    return true;
  } catch (error) {
    if (isRefusal(error, "session_busy")) return false;
    throw error;
  }
}

export const withdraw: Method = async ({ sessions }, request, raw) => {
  const { promptId } = parseParams(withdrawParams, raw);
  await Promise.allSettled(request.client.admissions);
  const session = await ownSession(sessions, request, raw);
  return { withdrawn: await session.queue.withdraw(promptId) };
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
