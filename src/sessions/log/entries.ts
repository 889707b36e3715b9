import { ACP, GATEWAY, GATEWAY_PREFIX, toolOf } from "../../../client/methods.ts";
import { type Outcome, reasonOf } from "../../rpc/errors.ts";
import { GATEWAY_META, notificationText, type Params, stringOf, withGatewayMeta } from "../../rpc/message.ts";
import { MAY_NEED_CAPABILITY, notificationFor } from "./capabilities.ts";

/*
 * A log entry is one line: a letter for its kind, then JSON. It stands for at most one message to a
 * client, and the common kind becomes that message without being parsed.
 *
 *   u<params>               a session/update from the agent
 *   p<connection> <params>  one block of a prompt, as a session/update, and who sent it
 *   n{"method", "params"}   any other notification from the agent
 *   g{"method", "params"}   a notice from the gateway itself
 *   h<entry>                an entry that is not shown
 */

const MAX_CODE_LENGTH = 40;

/** How one reader sees the log. */
export interface ReaderView {
  /** The reader asked for the gateway's additions. */
  extended: boolean;
  /** A connection whose own prompts are not sent back to it. */
  author?: string;
  /** The reader's `clientCapabilities`. With none given, it is shown everything. */
  capabilities?: Params;
}

/** From an agent, such a notification would pass for the gateway's own, or get round the policy on requests. */
export function isReserved(method: string): boolean {
  return (
    method.startsWith(GATEWAY_PREFIX) || toolOf(method) !== undefined || method === ACP.requestPermission
  );
}

export function notificationEntry(method: string, params: Params): string {
  // The seq is added to a `u` entry as text, which a `_meta` of its own would clash with.
  if (method === ACP.update && params._meta === undefined) return `u${JSON.stringify(params)}`;
  return `n${JSON.stringify({ method, params })}`;
}

export function promptEntry(connection: string, sessionId: string, content: unknown): string {
  return `p${connection} ${JSON.stringify({ sessionId, update: { sessionUpdate: "user_message_chunk", content } })}`;
}

export function noticeEntry(method: string, params: Params): string {
  return `g${JSON.stringify({ method, params })}`;
}

export function hiddenIf(hidden: boolean, entry: string): string {
  return hidden ? `h${entry}` : entry;
}

/**
 * An entry as another user may have it. Two notices are shown to the owner also in a hidden turn: a decision, which names its
 * tool call, and the turn's end, whose error can hold what the agent has printed.
 */
export function forViewer(entry: string): string {
  if (entry[0] === "h") return hiddenIf(true, noticeEntry("", {}));
  if (entry[0] !== "g") return entry;
  const { method, params } = parseEntry(entry);
  if (method === GATEWAY.permissionDecided) return noticeEntry(method, { ...params, title: undefined });
  if (method !== GATEWAY.turnEnded) return entry;
  const { result, error } = params as Outcome;
  const code = error && stringOf(reasonOf(error)).slice(0, MAX_CODE_LENGTH);
  return noticeEntry(method, {
    ...params,
    result: result && { stopReason: result.stopReason },
    error: error && {
      code: error.code,
      message: `The turn failed with ${code}. Its owner can see why.`,
      data: { code },
    },
  });
}

/** The message that a reader gets for an entry, if any. */
export function render(
  entry: string,
  seq: number,
  { extended, author, capabilities }: ReaderView,
): string | undefined {
  const kind = entry[0];
  if (kind === "p") {
    const space = entry.indexOf(" ");
    return entry.slice(1, space) === author ? undefined : renderUpdate(entry.slice(space + 1), seq, extended);
  }
  if (kind === "h" || (kind === "g" && !extended)) return undefined;
  const isAdapted = capabilities !== undefined && kind !== "g" && MAY_NEED_CAPABILITY.test(entry);
  if (kind === "u" && !isAdapted) return renderUpdate(entry.slice(1), seq, extended);
  const { method, params } = parseEntry(entry);
  const shown = isAdapted ? notificationFor(capabilities, params) : params;
  return shown && notificationText(method, extended ? withGatewayMeta(shown, { seq }) : shown);
}

/** A hidden entry is parsed like any other. */
export function parseEntry(entry: string): { method: string; params: Params } {
  const kind = entry[0];
  if (kind === "h") return parseEntry(entry.slice(1));
  const json: Params = JSON.parse(entry.slice(entry.indexOf("{")));
  if (kind === "u" || kind === "p") return { method: ACP.update, params: json };
  return { method: String(json.method), params: json.params as Params };
}

function renderUpdate(params: string, seq: number, extended: boolean): string {
  const shown = extended ? `${params.slice(0, -1)},"_meta":{"${GATEWAY_META}":{"seq":${seq}}}}` : params;
  return `{"jsonrpc":"2.0","method":"${ACP.update}","params":${shown}}`;
}
