import { ACP } from "../../client/methods.ts";
import type { Connection } from "../connections/connection.ts";
import type { Item } from "../connections/outbox.ts";
import { isRefusal, resultOf, toRpcError } from "../rpc/errors.ts";
import { errorText, type Params, type RequestId, resultText, withGatewayMeta } from "../rpc/message.ts";
import { originOf } from "../sessions/client.ts";
import { outcomeOf } from "../sessions/log/history.ts";
import { interrupted, streamGap } from "../sessions/refusals.ts";
import type { OpenRequests, Pending } from "./open-requests.ts";
import type { ReplaySnapshot } from "./replay-buffer.ts";

/** A record keeps the text of its answers up to this. */
const MAX_STORED_TEXT = 4 * 2 ** 20;

/** A resumable stream as it is stored. It holds none of the client's `_meta`, which may be secret. */
export interface ConnectionRecord {
  uid: string;
  agent?: string;
  /** The parameters of `initialize`. Like the other names here, it is part of the stored format. */
  hello: Params;
  sessions: [id: string, seq: number][];
  pending: Pending[];
  /** The latest requests that are answered on the stream. A copy of one must not run again. */
  taken: RequestId[];
  outbox: { sent: ReplaySnapshot; waiting: Item[] };
}

type Asker = Pick<Connection, "context" | "user" | "uid">;

export function recordOf(
  connection: Connection,
  requests: OpenRequests,
  sent: ReplaySnapshot,
): ConnectionRecord {
  const { uid, agent, initializeParams, isExtended, attachments, outbox } = connection;
  let room = MAX_STORED_TEXT;
  const lasting = (item: Item): Item => {
    if (item.type === "span") return { ...item };
    // The agent's own requests die with this gateway, so of the notes only answers keep their text.
    if (item.answers === undefined) return { ...item, text: "" };
    if (item.text.length > room) return { ...item, text: errorText(item.answers, streamGap()) };
    room -= item.text.length;
    return item;
  };
  return {
    uid,
    agent,
    hello: withGatewayMeta(
      { clientCapabilities: initializeParams.clientCapabilities },
      { extensions: isExtended },
    ),
    sessions: [...attachments].map(([id, { seq }]) => [id, seq]),
    pending: requests.due,
    taken: requests.taken,
    outbox: { sent: { ...sent, items: sent.items.map(lasting) }, waiting: outbox.waiting.map(lasting) },
  };
}

/** A gateway may have died after it started a prompt's turn, and before it recorded the request. */
export async function answerIfLogged(asker: Asker, request: Pending): Promise<string | undefined> {
  const { sessions, store } = asker.context;
  const session = await sessions.find(asker.user, request.sessionId);
  const turn = session && (await store.log.turnFrom(session.record.key, originOf(asker, request.id)));
  return turn && answerFromLog(asker, request);
}

export async function answerFromLog(asker: Asker, { id, method, sessionId }: Pending): Promise<string> {
  const { sessions, store } = asker.context;
  try {
    if (method !== ACP.prompt) throw streamGap();
    const { record, log } = await sessions.open(asker.user, sessionId);
    if (record.state === "running") await log.recover();
    const turn = await store.log.turnFrom(record.key, originOf(asker, id));
    const outcome = turn && (await outcomeOf(store.log, record.key, turn));
    if (!outcome) throw interrupted();
    return resultText(id, resultOf(outcome));
  } catch (error) {
    // The log may well hold a result, so it is left for the next request to try.
    if (isRefusal(error, "storage_failed")) throw error;
    return errorText(id, toRpcError(error));
  }
}
