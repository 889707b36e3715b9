import type { ClientCapabilities } from "@agentclientprotocol/sdk";
import type { Params, Unchecked } from "../rpc/message.ts";
import type { Incoming } from "../rpc/peer.ts";
import type { User } from "../users/user.ts";
import type { ClientPeer } from "../workers/slot.ts";

/** A connection, as a session sees it. */
export interface Client extends ClientPeer {
  /** Unique for ever, which a connection's name is not. */
  readonly uid: string;
  readonly user: User;
  /** The parameters of its `initialize`. */
  readonly initializeParams: Params;
  readonly capabilities: Unchecked<ClientCapabilities>;
  /** Undefined while it has a stream. Infinitely long ago once it is closed. */
  readonly awaySince: number | undefined;
  /** Present if the client is the gateway itself. */
  readonly driver?: Driver;
  /** Sends one of the gateway's own notifications, if it asked for those. It is not logged. */
  notice(method: string, params: Params): void;
}

/**
 * A run or an MCP call, which takes a session through several steps. From its first step until it lets go, the
 * session keeps its worker, stays on this node, and takes nobody else's prompt.
 */
export interface Driver {
  /** It has come through the queue of runs. */
  readonly isRun: boolean;
  onSession(session: DrivenSession): void;
}

export interface DrivenSession {
  readonly id: string;
  letGo(driver: Driver): void;
}

/** A client's request, while it is being answered. */
export interface ClientRequest extends Incoming {
  client: Client;
  /** It wants no answer, and has no id of its own. */
  isNotification?: boolean;
}

/** One client's cursor on one session's log. */
export interface Reader {
  readonly client: Client;
  /** False until the client has been told of the session, or has been sent its replay. */
  readonly isLive: boolean;
  /** Its user does not own the session. It gets the log, and nothing else that the agent sends. */
  readonly isViewer: boolean;
  /** The log now ends at `head`. `entries`, if given, are the last ones, which spares a read. */
  advance(head: number, entries?: string[]): void;
  /** The session was deleted, or is no longer shared with its user. */
  drop(): void;
}

/** Names the request that started a turn, so that a later gateway can answer it from the log. */
export function originOf(client: Pick<Client, "uid">, id: Incoming["id"]): string {
  return JSON.stringify([client.uid, id]);
}
