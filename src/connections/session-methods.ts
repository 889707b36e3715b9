import path from "node:path";
import { ACP } from "../../client/methods.ts";
import { endsWithin } from "../async/waiting.ts";
import { infoOf } from "../checkouts/checkout.ts";
import { realPath } from "../files/real-path.ts";
import { isAuthRequired, logIfFault, Refusal, RpcError } from "../rpc/errors.ts";
import { GATEWAY_META, type Params, withGatewayMeta } from "../rpc/message.ts";
import type { SetupParams } from "../sessions/binding/setup.ts";
import type { Client } from "../sessions/client.ts";
import { forwardInSession } from "../sessions/forward.ts";
import { withOptionsFor } from "../sessions/log/capabilities.ts";
import { startOfLastTurns } from "../sessions/log/history.ts";
import type { Session } from "../sessions/session.ts";
import type { Reach, Sessions } from "../sessions/sessions.ts";
import { parentIdOf } from "../sessions/turns/child-ids.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { User } from "../users/user.ts";
import { poolFor } from "./agent-methods.ts";
import type { ConnectionRequest, Method } from "./methods.ts";
import { listParams, loadParams, newParams, parseParams, sessionParams } from "./params.ts";

/* The methods that open, list and end sessions. The gateway answers them for every agent. */

/** An answer in a POST's body and updates on the stream race, so the answer gets this head start. */
const ANSWER_HEAD_START = 25;
const PAGE_SIZE = 50;
const COPY_START_WAIT = 5000;
/** What reading a session costs besides its details, in the pacer's unit: bytes of JSON. */
const READ_COST = 4096;

export const newSession: Method = async ({ sessions, pools }, request, raw) => {
  const params = parseParams(newParams, raw);
  request.client.checkRoom();
  const session = await sessions.create(request, poolFor(pools, request, params), params);
  return attachToNew(sessions, request, session, params.configOptions, 0);
};

export const forkSession: Method = async ({ sessions }, request, raw) => {
  const params = parseParams(loadParams, raw);
  request.client.checkRoom();
  const source = await ownSession(sessions, request, raw);
  const session = await sessions.fork(request, source, params);
  return attachToNew(sessions, request, session, params.configOptions, session.record.head);
};

/** Also `session/resume`, which replays nothing. */
export const loadSession: Method = async ({ sessions, store }, request, raw, method) => {
  const { client } = request;
  const params = parseParams(loadParams, raw);
  const session = await ownSession(sessions, request, raw, { asViewer: true });
  const { after, turns } = params._meta?.[GATEWAY_META] ?? {};
  // Whatever can refuse the request comes before the first change to the session.
  if (after !== undefined && after > session.record.head) {
    throw new Refusal(
      "invalid_params",
      `The log ends at seq ${session.record.head}. Load the session without "after".`,
    );
  }
  if (!client.attachments.has(session.id)) client.checkRoom();
  // ACP takes an omitted list for an empty one. But a client that is only catching up sets nothing up.
  if (after === undefined && turns === undefined) params.additionalDirectories ??= [];
  if (session.record.owner === client.user.name) await setUpAgain(sessions, request, session, params);
  const start = turns === undefined ? 1 : await startOfLastTurns(store.log, session.record, turns);
  await session.queue.refresh();
  const attachment = client.attach(session);
  if (method === ACP.loadSession) attachment.replay(Math.max(start, (after ?? 0) + 1));
  // What happens next, and any question that waits, comes after the answer.
  setImmediate(() => attachment.goLive());
  return describe(client, session, attachment.seq);
};

export const listSessions: Method = async ({ store, shares }, { client }, raw) => {
  const { cwd, cursor } = parseParams(listParams, raw);
  const { user } = client;
  const folder = cwd === undefined ? undefined : storedFolderOf(user, cwd);
  const page = await store.sessions.list({ owner: user.name, cwd: folder, cursor, limit: PAGE_SIZE });
  // The directories are among a session's details, which can take megabytes. So each is read in the user's own time.
  const { pacer } = shares.of(user.name);
  const costOf = (record?: SessionRecord) => READ_COST + (record?.details.size ?? 0);
  const sessions: Params[] = [];
  for (const { id } of page.sessions) {
    const record = await pacer.read(() => store.sessions.get(id), costOf);
    if (record) sessions.push(listed(record));
  }
  return { sessions, nextCursor: page.nextCursor };
};

export const closeSession: Method = async ({ sessions }, request, raw) => {
  const session = await ownSession(sessions, request, raw, { asViewer: true });
  // A viewer only stops watching.
  if (session.record.owner === request.client.user.name) {
    // `close` ends a turn, and ACP has it end all else that a cancel would, such as a `verify`, which
    // shows as `running`. A push goes on, since an editor closes a session whenever its user leaves it.
    await session.queue.withdrawAll();
    if (session.fileOperation && session.record.state === "running") session.cancel();
    await session.close();
  }
  request.client.attachments.get(session.id)?.drop();
  return {};
};

/** ACP has it succeed for a session that is not there. Another user's is not, as far as this user can tell. */
export const deleteSession: Method = async ({ sessions }, { client }, raw) => {
  const { sessionId } = parseParams(sessionParams, raw);
  const session = await sessions.find(client.user, sessionId);
  if (session && session.id !== sessionId) throw isChild();
  if (session) await sessions.delete(session);
  return {};
};

/** For what a child session cannot do apart from its parent. */
export function ownSession(
  sessions: Sessions,
  { client }: ConnectionRequest,
  raw: Params,
  reach?: Reach,
): Promise<Session> {
  const { sessionId } = parseParams(sessionParams, raw);
  if (parentIdOf(sessionId) === sessionId) return sessions.open(client.user, sessionId, reach);
  throw isChild();
}

function isChild(): Refusal {
  return new Refusal("session_not_found", "This is the id of a child session. Use its parent's.");
}

async function setUpAgain(
  sessions: Sessions,
  request: ConnectionRequest,
  session: Session,
  params: SetupParams & { configOptions?: Params[] },
): Promise<void> {
  for (const option of params.configOptions ?? []) session.gate.checkClientMessage(ACP.setOption, option);
  await sessions.renew(request.client.user, session, params);
  if (!session.log.writer && session.record.details.runningChildren) await session.log.recover();
  // Only its agent can name a new copy's modes and models. If that is slow or fails, the copy is read without them.
  const { copiedTurns, agentSessionId } = session.record.details;
  if (copiedTurns !== undefined && agentSessionId === undefined)
    await endsWithin(session.binding.use(request, async () => {}).catch(logIfFault), COPY_START_WAIT);
  await setOptions(request, session, params.configOptions);
}

async function attachToNew(
  sessions: Sessions,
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
    await sessions.discard(session.id);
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
      if (!isAgents || isAuthRequired(error) || session.binding.isHibernating) throw error;
    });
  }
}

function describe(
  { capabilities, user }: Client,
  { record, gate, checkout, queue }: Session,
  seq: number,
): Params {
  const { agent, cwd, title, state, turns } = record;
  const settings = withOptionsFor(capabilities, gate.hideModes(record.details.settings));
  const queued = queue.shown.length > 0 ? queue.shown : undefined;
  return withGatewayMeta(settings, {
    agent,
    cwd,
    title,
    state,
    turns,
    seq,
    checkout: checkout?.info,
    queued,
    sharedBy: record.owner === user.name ? undefined : record.owner,
  });
}

/** It only filters the user's own sessions, so no folder is refused. One that cannot be resolved matches none. */
function storedFolderOf({ workspace }: User, cwd: string): string {
  return realPath(cwd !== "/" && path.isAbsolute(cwd) ? cwd : `${workspace}/${cwd}`) ?? "";
}

function listed(record: SessionRecord): Params {
  const { id, cwd, title, updatedAt, agent, state, turns, checkout, details } = record;
  const { additionalDirectories } = details.setup;
  return withGatewayMeta(
    { sessionId: id, cwd, additionalDirectories, title, updatedAt: new Date(updatedAt).toISOString() },
    { agent, state, turns, checkout: checkout && infoOf(checkout) },
  );
}
