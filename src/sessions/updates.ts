import { fieldsOf, type Params, textOf, withoutGatewayMeta } from "../rpc/message.ts";
import type { Seat } from "../workers/seat.ts";
import { childId } from "./child-ids.ts";
import { hiddenIf, isReserved, noticeEntry, notificationEntry, SESSION_UPDATE } from "./entries.ts";
import { afterUpdate } from "./offer.ts";
import type { Session } from "./session.ts";
import { type Piece, TagScanner } from "./tags.ts";
import { titleFrom } from "./title.ts";

/** Past this much uncommitted text the agent waits for the database, which keeps memory bounded. */
const MAX_BACKLOG = 8 * 2 ** 20;
const ID_FIELDS = ["sessionId", "senderSessionId", "recipientSessionId"];
/** These describe the session and not the turn, so hiding a turn does not hide them. */
const STATE_UPDATES = new Set<unknown>([
  "available_commands_update",
  "current_mode_update",
  "config_option_update",
  "usage_update",
]);

/** Takes what the agent says about a session into its log. This is the hot path. */
export class Updates {
  private tags?: { scanner: TagScanner; params: Params };

  constructor(private readonly session: Session) {}

  relay(seat: Seat, method: string, raw: Params): void {
    const { session } = this;
    const { writer, turn } = session;
    if (!writer || (method !== SESSION_UPDATE && isReserved(method))) return;
    const params = this.withOurIds(seat, raw._meta === undefined ? raw : withoutGatewayMeta(raw));
    const update = fieldsOf(params.update);
    const kind = method === SESSION_UPDATE ? update.sessionUpdate : undefined;
    const isText = kind === "agent_message_chunk" || kind === "agent_thought_chunk";
    turn?.noteActivity(isText);
    const { structuredTags } = seat.worker.agent;
    if (structuredTags !== "raw" && kind === "agent_message_chunk" && this.scan(structuredTags, params))
      return;
    if (kind !== undefined && !isText)
      params.update = this.observe(seat, update, params.sessionId === session.id);
    // Text that was held back as a possible tag comes before whatever interrupts it.
    if (!STATE_UPDATES.has(kind)) this.flushTags();
    this.add(notificationEntry(method, params), STATE_UPDATES.has(kind));
    if (writer.backlog > MAX_BACKLOG) seat.worker.process?.pauseUntil(writer.flushed());
  }

  /** Swaps the agent's session id for the gateway's, in place. */
  withOurIds(seat: Seat | undefined, params: Params): Params {
    params.sessionId = this.ourId(seat, params.sessionId);
    return params;
  }

  flushTags(): void {
    if (!this.tags) return;
    this.addPieces(this.tags.scanner.flush(), this.tags.params);
    this.tags = undefined;
  }

  private observe(seat: Seat, update: Params, isOwn: boolean): Params {
    const { session } = this;
    const kind = update.sessionUpdate;
    if (kind === "subagent_update" && typeof update.sessionId === "string") seat.bind(update.sessionId);
    if (kind === "subagent_update" || kind === "session_message") {
      for (const field of ID_FIELDS)
        if (typeof update[field] === "string") update[field] = this.ourId(seat, update[field]);
    }
    if (isOwn) session.setOffer(afterUpdate(session.details.offer, update));
    if (
      isOwn &&
      kind === "session_info_update" &&
      typeof update.title === "string" &&
      !session.turn?.hidden
    ) {
      session.record.title = titleFrom(update.title);
      session.writer?.saveRecord();
    }
    return session.gate.observe(update);
  }

  private scan(mode: "event" | "both", params: Params): boolean {
    const { text } = fieldsOf(fieldsOf(params.update).content);
    if (typeof text !== "string" || params.sessionId !== this.session.id) return false;
    this.tags = { scanner: this.tags?.scanner ?? new TagScanner(mode), params };
    this.addPieces(this.tags.scanner.push(text), params);
    return true;
  }

  private addPieces(pieces: Piece[], params: Params): void {
    const update = fieldsOf(params.update);
    for (const piece of pieces) {
      if (piece.type === "event") {
        this.add(
          noticeEntry("structured_event", { sessionId: this.session.id, tag: piece.tag, data: piece.data }),
        );
      } else {
        const content = { ...fieldsOf(update.content), text: piece.text };
        this.add(notificationEntry(SESSION_UPDATE, { ...params, update: { ...update, content } }));
      }
    }
  }

  private add(entry: string, alwaysShown = false): void {
    this.session.writer?.add(hiddenIf(!alwaysShown && this.session.turn?.hidesAgent === true, entry));
  }

  private ourId(seat: Seat | undefined, agentsId: unknown): string {
    return agentsId === seat?.sessionId ? this.session.id : childId(this.session.id, textOf(agentsId));
  }
}
