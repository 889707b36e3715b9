import { isRefusal, toRpcError } from "../rpc/errors.ts";
import {
  errorText,
  gatewayMetaOf,
  type Params,
  type RequestId,
  resultText,
  withGatewayMeta,
} from "../rpc/message.ts";
import { originOf } from "../sessions/client.ts";
import { outcomeOf } from "../sessions/history.ts";
import { interrupted } from "../sessions/refusals.ts";
import { resultOf } from "../sessions/turn.ts";
import type { User } from "../users/user.ts";
import { Connection, type Pending, streamGap } from "./connection.ts";
import type { Core } from "./core.ts";
import type { OutboxSnapshot } from "./outbox.ts";
import { Sent } from "./sent.ts";

/** A named connection as it is stored. It holds none of the client's `_meta`, which may be secret. */
export interface ConnectionRecord {
  uid: string;
  agent?: string;
  hello: Params;
  sessions: [id: string, seq: number][];
  pending: Pending[];
  taken: RequestId[];
  outbox?: OutboxSnapshot;
}

/** `depth` is how many of the outbox's last items a client can still resume from. */
export function recordOf(
  { uid, agent, hello, attachments, pending, taken, outbox }: Connection,
  depth: number,
): ConnectionRecord {
  return {
    uid,
    agent,
    hello: withGatewayMeta(
      { clientCapabilities: hello.clientCapabilities },
      { extensions: gatewayMetaOf(hello).extensions === true },
    ),
    sessions: [...attachments].map(([id, { seq }]) => [id, seq]),
    pending: [...pending.values()],
    taken,
    outbox: outbox.snapshot(depth),
  };
}

/** Rebuilds a connection that another gateway process held, with its pending prompts answered from the log. */
export async function adopt(
  core: Core,
  user: User,
  name: string,
  record: ConnectionRecord,
): Promise<Connection> {
  const { uid, agent, outbox } = record;
  const sent = outbox ? new Sent(outbox.sent) : Sent.after(0);
  const connection = new Connection(core, {
    user,
    agent,
    named: { name, uid, sent, waiting: outbox?.waiting },
  });
  connection.hello = record.hello;
  connection.taken = record.taken;
  connection.isInitialized = true;
  connection.hadStream = sent.lastId > 0;
  const answers = await Promise.all(record.pending.map((request) => answerFromLog(connection, request)));
  const sessions = await Promise.all(record.sessions.map(([id]) => core.sessions.find(user, id)));
  for (const [index, [, seq]] of record.sessions.entries()) {
    const session = sessions[index];
    if (session) connection.attach(session, seq).goLive();
  }
  for (const [index, { id }] of record.pending.entries()) connection.outbox.addNote(answers[index] ?? "", id);
  connection.outbox.markInherited();
  return connection;
}

/** A gateway may have died after it started a prompt's turn, and before it recorded the request. */
export async function answerIfLogged(connection: Connection, request: Pending): Promise<string | undefined> {
  const { sessions, store } = connection.core;
  const session = await sessions.find(connection.user, request.sessionId);
  const turn = session && (await store.log.turnFrom(session.record.key, originOf(connection, request.id)));
  return turn && answerFromLog(connection, request);
}

async function answerFromLog(connection: Connection, { id, method, sessionId }: Pending): Promise<string> {
  const { sessions, store } = connection.core;
  try {
    if (method !== "session/prompt") throw streamGap();
    const { record, log } = await sessions.open(connection.user, sessionId);
    if (record.state === "running") await log.recover();
    const turn = await store.log.turnFrom(record.key, originOf(connection, id));
    const outcome = turn && (await outcomeOf(store.log, record.key, turn));
    if (!outcome) throw interrupted();
    return resultText(id, resultOf(outcome));
  } catch (error) {
    // The log may well hold a result, so the adoption is left for the next request to try.
    if (isRefusal(error, "storage_failed")) throw error;
    return errorText(id, toRpcError(error));
  }
}
