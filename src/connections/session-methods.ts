import { ACP } from "../../client/methods.ts";
import { isAuthRequired, Refusal, RpcError } from "../rpc/errors.ts";
import { GATEWAY_META, type Params, withGatewayMeta } from "../rpc/message.ts";
import type { Client } from "../sessions/client.ts";
import { forwardInSession } from "../sessions/forward.ts";
import { withOptionsFor } from "../sessions/log/capabilities.ts";
import { startOfLastTurns } from "../sessions/log/history.ts";
import type { Session } from "../sessions/session.ts";
import { parentIdOf } from "../sessions/turns/child-ids.ts";
import { poolFor } from "./agent-methods.ts";
import type { ConnectionRequest } from "./methods.ts";
import { loadParams, newParams, parseParams, sessionParams } from "./params.ts";

/* The methods that open and end sessions. The gateway answers them for every agent. */

/** An answer in a POST's body and updates on the stream race, so the answer gets this head start. */
const ANSWER_HEAD_START = 25;

export async function newSession(request: ConnectionRequest, raw: Params): Promise<Params> {
  const params = parseParams(newParams, raw);
  const { client } = request;
  client.checkRoom();
  const session = await client.context.sessions.create(request, poolFor(request, params), params);
  return attachToNew(request, session, params.configOptions, 0);
}

export async function forkSession(request: ConnectionRequest, raw: Params): Promise<Params> {
  const params = parseParams(loadParams, raw);
  request.client.checkRoom();
  const source = await ownSession(request, raw);
  const session = await request.client.context.sessions.fork(request, source, params);
  return attachToNew(request, session, params.configOptions, session.record.head);
}

/** Also `session/resume`, which replays nothing. */
export async function loadSession(request: ConnectionRequest, raw: Params, method: string): Promise<Params> {
  const { client } = request;
  const { sessions, store } = client.context;
  const params = parseParams(loadParams, raw);
  const session = await ownSession(request, raw);
  const { after, turns } = params._meta?.[GATEWAY_META] ?? {};
  // Whatever can refuse the request comes before the first change to the session.
  if (after !== undefined && after > session.record.head) {
    throw new Refusal(
      "invalid_params",
      `The log ends at seq ${session.record.head}. Load the session without "after".`,
    );
  }
  if (!client.attachments.has(session.id)) client.checkRoom();
  for (const option of params.configOptions ?? []) session.gate.checkClientMessage(ACP.setOption, option);
  // ACP takes an omitted list for an empty one. But a client that is only catching up sets nothing up.
  if (after === undefined && turns === undefined) params.additionalDirectories ??= [];
  await sessions.renew(client.user, session, params);
  if (!session.log.writer && session.record.details.runningChildren) await session.log.recover();
  await setOptions(request, session, params.configOptions);
  const start = turns === undefined ? 1 : await startOfLastTurns(store.log, session.record, turns);
  const attachment = client.attach(session);
  if (method === ACP.loadSession) attachment.replay(Math.max(start, (after ?? 0) + 1));
  // What happens next, and any question that waits, comes after the answer.
  setImmediate(() => attachment.goLive());
  return describe(client, session, attachment.seq);
}

export async function closeSession(request: ConnectionRequest, raw: Params): Promise<Params> {
  const session = await ownSession(request, raw);
  // `close` ends a turn, and ACP has it end all else that a cancel would, such as a `verify`.
  if (session.fileOperation) session.cancel();
  await session.close();
  request.client.attachments.get(session.id)?.drop();
  return {};
}

/** ACP has it succeed for a session that is not there. Another user's is not, as far as this user can tell. */
export async function deleteSession({ client }: ConnectionRequest, raw: Params): Promise<Params> {
  const { sessionId } = parseParams(sessionParams, raw);
  const session = await client.context.sessions.find(client.user, sessionId);
  if (session && session.id !== sessionId) throw isChild();
  if (session) await client.context.sessions.delete(session);
  return {};
}

/** For what a child session cannot do apart from its parent. */
export function ownSession({ client }: ConnectionRequest, raw: Params): Promise<Session> {
  const { sessionId } = parseParams(sessionParams, raw);
  if (parentIdOf(sessionId) === sessionId) return client.context.sessions.open(client.user, sessionId);
  throw isChild();
}

function isChild(): Refusal {
  return new Refusal("session_not_found", "This is the id of a child session. Use its parent's.");
}

async function attachToNew(
  request: ConnectionRequest,
  session: Session,
  options: Params[] | undefined,
  seq: number,
): Promise<Params> {
  const { client, signal } = request;
  try {
    await setOptions(request, session, options);
    // A client that has given up never learns the id.
    signal.throwIfAborted();
    const attachment = client.attach(session, seq);
    setTimeout(() => attachment.goLive(), ANSWER_HEAD_START);
    return { sessionId: session.id, ...describe(client, session, seq) };
  } catch (error) {
    await client.context.sessions.discard(session.id);
    throw error;
  }
}

/** As ACP says, one that the agent does not take is passed over, and the answer shows the values that hold. */
async function setOptions(
  request: ConnectionRequest,
  session: Session,
  options: Params[] = [],
): Promise<void> {
  for (const option of options) {
    const params = { ...option, sessionId: session.id };
    await forwardInSession(session, request, ACP.setOption, params).catch((error: unknown) => {
      const isAgents = error instanceof RpcError && !(error instanceof Refusal);
      if (!isAgents || isAuthRequired(error) || !session.binding.slot) throw error;
    });
  }
}

function describe({ capabilities }: Client, { record, gate, checkout }: Session, seq: number): Params {
  const { agent, cwd, title, state, turns } = record;
  const settings = withOptionsFor(capabilities, gate.hideModes(record.details.settings));
  return withGatewayMeta(settings, { agent, cwd, title, state, turns, seq, checkout: checkout?.info });
}
