import { Refusal } from "../rpc/errors.ts";
import { GATEWAY_META, type Params, withGatewayMeta } from "../rpc/message.ts";
import { ignore } from "../rpc/waiting.ts";
import { parentIdOf } from "../sessions/child-ids.ts";
import { forwardRequest } from "../sessions/forward.ts";
import { startOfLastTurns } from "../sessions/history.ts";
import { SET_OPTION } from "../sessions/offer.ts";
import type { Session } from "../sessions/session.ts";
import { poolFor } from "./agent-methods.ts";
import type { ConnectionCall } from "./methods.ts";
import { listParams, loadParams, newParams, parseParams, sessionParams } from "./params.ts";

/* The methods that make, find and end sessions. The gateway answers them for every agent. */

const PAGE_SIZE = 50;
/** An answer in a POST's body and updates on the stream race, so the answer gets this head start. */
const ANSWER_HEAD_START = 25;

export async function newSession(call: ConnectionCall, raw: Params): Promise<Params> {
  const params = parseParams(newParams, raw);
  call.client.checkRoom();
  const session = await call.client.core.sessions.create(call, poolFor(call, params).agent, params);
  return introduce(call, session, params.configOptions, 0);
}

export async function forkSession(call: ConnectionCall, raw: Params): Promise<Params> {
  const params = parseParams(loadParams, raw);
  call.client.checkRoom();
  const session = await call.client.core.sessions.fork(
    call,
    await ownSession(call, params.sessionId),
    params,
  );
  return introduce(call, session, params.configOptions, session.record.head);
}

export function loadSession(call: ConnectionCall, raw: Params): Promise<Params> {
  return rejoin(call, raw, true);
}

export function resumeSession(call: ConnectionCall, raw: Params): Promise<Params> {
  return rejoin(call, raw, false);
}

export async function listSessions({ client }: ConnectionCall, raw: Params): Promise<Params> {
  const { cwd, cursor } = parseParams(listParams, raw);
  const { user, core } = client;
  const folder = cwd === undefined ? undefined : core.gate.resolveCwd(user, cwd);
  const page = await core.store.sessions.list({ owner: user.name, cwd: folder, cursor, limit: PAGE_SIZE });
  const sessions = page.sessions.map(({ id, cwd, title, updatedAt, agent, state, turns }) =>
    withGatewayMeta(
      { sessionId: id, cwd, title, updatedAt: new Date(updatedAt).toISOString() },
      { agent, state, turns },
    ),
  );
  return { sessions, nextCursor: page.nextCursor };
}

export async function closeSession(call: ConnectionCall, raw: Params): Promise<Params> {
  const session = await ownSession(call, parseParams(sessionParams, raw).sessionId);
  await session.close();
  call.client.attachments.get(session.id)?.drop();
  void call.client.core.connections.save(call.client);
  return {};
}

export async function deleteSession(call: ConnectionCall, raw: Params): Promise<Params> {
  await call.client.core.sessions.delete(await ownSession(call, parseParams(sessionParams, raw).sessionId));
  return {};
}

/** For what a child session cannot do apart from its parent. */
export function ownSession({ client }: ConnectionCall, sessionId: string): Promise<Session> {
  if (parentIdOf(sessionId) === sessionId) return client.core.sessions.open(client.user, sessionId);
  throw new Refusal("session_not_found", "This is the id of a child session. Use its parent's.");
}

async function introduce(
  call: ConnectionCall,
  session: Session,
  options: Params[] | undefined,
  seq: number,
): Promise<Params> {
  const { client } = call;
  await setOptions(call, session, options).catch(async (error: unknown) => {
    await client.core.sessions.delete(session).catch(ignore);
    throw error;
  });
  const attachment = client.attach(session, seq);
  setTimeout(() => attachment.goLive(), ANSWER_HEAD_START);
  void client.core.connections.save(client);
  return { sessionId: session.id, ...describe(session, seq) };
}

async function rejoin(call: ConnectionCall, raw: Params, replays: boolean): Promise<Params> {
  const { client } = call;
  const { sessions, store, connections } = client.core;
  const params = parseParams(loadParams, raw);
  const session = await ownSession(call, params.sessionId);
  await sessions.renew(client.user, session, params);
  await setOptions(call, session, params.configOptions);
  const { after = 0, turns } = params._meta?.[GATEWAY_META] ?? {};
  const start = turns === undefined ? 1 : await startOfLastTurns(store.log, session.record, turns);
  if (after > session.record.head) {
    throw new Refusal(
      "invalid_params",
      `The log ends at seq ${session.record.head}. Load the session without "after".`,
    );
  }
  const attachment = client.attach(session);
  if (replays) attachment.replay(Math.max(start, after + 1));
  client.hasUntoldGap = false;
  // What happens next, and any question that waits, comes after the answer.
  setImmediate(() => attachment.goLive());
  void connections.save(client);
  return describe(session, attachment.seq);
}

async function setOptions(call: ConnectionCall, session: Session, options: Params[] = []): Promise<void> {
  for (const option of options)
    await forwardRequest(session, call, SET_OPTION, { ...option, sessionId: session.id });
}

function describe({ details, record, gate }: Session, seq: number): Params {
  const { agent, cwd, title, state, turns } = record;
  return withGatewayMeta(gate.hideModes(details.offer), { agent, cwd, title, state, turns, seq });
}
