import type { SessionNotification, SessionUpdate } from "@agentclientprotocol/sdk";
import { ACP, GATEWAY } from "../../../client/methods.ts";
import { fieldsOf, type Params, stringOf, withoutGatewayMeta } from "../../rpc/message.ts";
import type { Slot } from "../../workers/slot.ts";
import { hiddenIf, isReserved, noticeEntry, notificationEntry } from "../log/entries.ts";
import type { SessionLog } from "../log/log.ts";
import { afterUpdate } from "../settings.ts";
import { childId } from "./child-ids.ts";
import { noteChildState, translateReferences } from "./subagents.ts";
import { type Piece, TagScanner } from "./tags.ts";
import { titleFrom } from "./title.ts";
import type { Turn } from "./turn.ts";

type UpdateKind = SessionUpdate["sessionUpdate"];

/** Past this much uncommitted text the agent waits for the database, which keeps memory bounded. */
const MAX_BACKLOG = 8 * 2 ** 20;
/** These describe the session and not the turn, so hiding a turn does not hide them. */
export const STATE_UPDATES: ReadonlySet<unknown> = new Set<UpdateKind>([
  "available_commands_update",
  "current_mode_update",
  "config_option_update",
  "usage_update",
]);

/** Takes what the agent says about a session into its log. This is the hot path. */
export class Updates {
  /** The text that is being scanned for structured tags. */
  private tags?: { scanner: TagScanner; params: Params; isHidden: boolean };

  /** `inspect` is the policy's look at an update, and gives it back as clients may see it. */
  constructor(
    private readonly log: SessionLog,
    private readonly inspect: (update: Params) => Params,
  ) {}

  relay(slot: Slot, method: string, raw: Params, turn: Turn | undefined): void {
    const { writer } = this.log;
    if (!writer || (method !== ACP.update && isReserved(method))) return;
    const params = this.withOurIds(slot, raw._meta === undefined ? raw : withoutGatewayMeta(raw));
    const update = fieldsOf<SessionUpdate>(fieldsOf<SessionNotification>(params).update);
    const kind = method === ACP.update ? (update.sessionUpdate as UpdateKind | undefined) : undefined;
    const isText = kind === "agent_message_chunk" || kind === "agent_thought_chunk";
    const isHidden = turn?.hidesAgent === true && !STATE_UPDATES.has(kind);
    turn?.noteActivity(isText || kind === "tool_call");
    const { structuredTags } = slot.worker.agent;
    if (
      structuredTags !== "raw" &&
      kind === "agent_message_chunk" &&
      this.scan(structuredTags, params, isHidden)
    )
      return;
    if (kind !== undefined && !isText) this.observe(slot, kind, params, turn);
    // Text that was held back as a possible tag comes before whatever interrupts it.
    if (!STATE_UPDATES.has(kind)) this.flushTags();
    writer.add(hiddenIf(isHidden, notificationEntry(method, params)));
    if (writer.backlog > MAX_BACKLOG) slot.worker.process?.pauseUntil(writer.flushed());
  }

  /** Swaps the agent's session ids for the gateway's, in place. */
  withOurIds(slot: Slot | undefined, params: Params): Params {
    params.sessionId = this.ourId(slot, params.sessionId);
    if (params.toolCall) translateReferences(fieldsOf(params.toolCall), (id) => this.ourId(slot, id));
    return params;
  }

  flushTags(): void {
    if (this.tags) this.addPieces(this.tags.scanner.flush(), this.tags);
    this.tags = undefined;
  }

  /** Notes what an update changes about the session. */
  private observe(slot: Slot, kind: UpdateKind, params: Params, turn: Turn | undefined): void {
    const { log } = this;
    const update = fieldsOf<SessionUpdate>(params.update);
    if (kind === "subagent_update" && typeof update.sessionId === "string") slot.bind(update.sessionId);
    translateReferences(update, (id) => this.ourId(slot, id));
    if (kind === "subagent_update") noteChildState(log, params);
    if (update.kind === "execute") slot.jobs?.noteWork(true);
    if (kind === "tool_call" || kind === "tool_call_update") turn?.spans?.noteToolCall(update);
    params.update = this.inspect(update);
    if (params.sessionId !== log.record.id) return;
    turn?.metering?.noteUpdate(update);
    log.saveSettings(afterUpdate(log.record.details.settings, update));
    if (kind === "session_info_update" && typeof update.title === "string" && !turn?.hidden) {
      log.record.title = titleFrom(update.title);
      log.writer?.saveRecord();
    }
  }

  private scan(mode: "event" | "both", params: Params, isHidden: boolean): boolean {
    const { text } = fieldsOf(fieldsOf(params.update).content);
    if (typeof text !== "string" || params.sessionId !== this.log.record.id) return false;
    this.tags = { scanner: this.tags?.scanner ?? new TagScanner(mode), params, isHidden };
    this.addPieces(this.tags.scanner.push(text), this.tags);
    return true;
  }

  private addPieces(pieces: Piece[], { params, isHidden }: { params: Params; isHidden: boolean }): void {
    const update = fieldsOf(params.update);
    const withText = (text: string) => ({
      ...params,
      update: { ...update, content: { ...fieldsOf(update.content), text } },
    });
    for (const piece of pieces) {
      const entry =
        piece.type === "event"
          ? noticeEntry(GATEWAY.structuredEvent, {
              sessionId: params.sessionId,
              tag: piece.tag,
              data: piece.data,
            })
          : notificationEntry(ACP.update, withText(piece.text));
      this.log.writer?.add(hiddenIf(isHidden, entry));
    }
  }

  private ourId(slot: Slot | undefined, agentsId: unknown): string {
    const { id } = this.log.record;
    return agentsId === slot?.sessionId ? id : childId(id, stringOf(agentsId));
  }
}
