import type { SessionNotification, SessionUpdate } from "@agentclientprotocol/sdk";
import { ACP, GATEWAY, GATEWAY_PREFIX } from "../../../client/methods.ts";
import type { CallingSession } from "../../egress/host-gate.ts";
import type { GateClient } from "../../policy/permissions.ts";
import { logIfFault, Refusal } from "../../rpc/errors.ts";
import { fieldsOf, itemsOf, type Params, withoutGatewayMeta } from "../../rpc/message.ts";
import type { Store } from "../../store/store.ts";
import type { ClientPeer, SessionInbox, Slot } from "../../workers/slot.ts";
import { hiddenIf, isReserved, noticeEntry, notificationEntry } from "../log/entries.ts";
import { type Answer, isForPerson } from "../questions.ts";
import { claimLost } from "../refusals.ts";
import type { Session } from "../session.ts";
import { afterUpdate } from "../settings.ts";
import { ourIdOf, translateReferences } from "../turns/child-ids.ts";
import { echoesGateway, titleFrom } from "../turns/title.ts";
import { type ReplayFilter, STATE_UPDATES } from "./replay-filter.ts";
import { type Piece, TagScanner } from "./tags.ts";

type UpdateKind = SessionUpdate["sessionUpdate"];

/** Past this much uncommitted text the agent waits for the database, which keeps memory bounded. */
const MAX_BACKLOG = 8 * 2 ** 20;

/** All that the agent says about a session. Its updates go to the log, and its requests through the policy to a client. */
export class Inbox implements SessionInbox {
  /** Each try at opening the session brings its own, so that a late answer to an earlier try changes nothing. */
  replay?: ReplayFilter;
  /** The text that is being scanned for structured tags. */
  private tags?: { scanner: TagScanner; params: Params; isHidden: boolean };

  constructor(
    private readonly session: Pick<
      Session,
      "record" | "log" | "details" | "gate" | "questions" | "turn" | "holds"
    >,
    private readonly traces: Store["traces"],
  ) {}

  get clients(): ClientPeer[] {
    const { log } = this.session;
    return log.ownReaders.map((reader) => reader.client).reverse();
  }

  /** What the proxy needs to allow or deny this session's outbound connections. */
  get network(): CallingSession {
    const { isAtWork } = this;
    const { record, gate } = this.session;
    const questions = () => gate.hostQuestions((signal) => this.gateClient(ACP.requestPermission, signal));
    return {
      id: record.id,
      mcpServers: itemsOf(record.details.setup.mcpServers),
      isAtWork,
      ask: async (host, rule) => (isAtWork ? questions().ask(host, rule) : gate.recallHost(host)),
      noteRefusal: (host, rule) => isAtWork && questions().noteRefusal(host, rule),
    };
  }

  private get isAtWork(): boolean {
    const { turn, record } = this.session;
    return Boolean(turn || record.details.runningChildren);
  }

  /** This is the hot path. */
  onNotification(slot: Slot, method: string, raw: Params): void {
    if (this.replay?.drops(raw)) return;
    slot.usedAt = Date.now();
    const { log, turn } = this.session;
    const { writer } = log;
    if (!writer || (method !== ACP.update && isReserved(method))) return;
    const params = this.withOurIds(slot, raw._meta === undefined ? raw : withoutGatewayMeta(raw));
    const update = fieldsOf<SessionUpdate>(fieldsOf<SessionNotification>(params).update);
    const kind = method === ACP.update ? (update.sessionUpdate as UpdateKind | undefined) : undefined;
    const isText = kind === "agent_message_chunk" || kind === "agent_thought_chunk";
    const isHidden = turn?.hidesAgent === true && !STATE_UPDATES.has(kind);
    turn?.noteActivity(isText || kind === "tool_call");
    const mode = slot.agent.structuredTags;
    if (mode !== "raw" && kind === "agent_message_chunk" && this.scan(mode, params, isHidden)) return;
    if (kind !== undefined && !isText) this.observe(slot, kind, params);
    // Text that was held back as a possible tag comes before whatever interrupts it.
    if (!STATE_UPDATES.has(kind)) this.flushTags();
    writer.add(hiddenIf(isHidden, notificationEntry(method, params)));
    if (writer.backlog > MAX_BACKLOG) slot.pauseUntil(writer.flushed());
  }

  async onRequest(slot: Slot, method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    if (method.startsWith(GATEWAY_PREFIX))
      throw new Refusal("method_not_found", `${method} is the gateway's own.`);
    const { turn, gate } = this.session;
    turn?.noteActivity(isForPerson(method));
    return gate.agentRequest(method, this.withOurIds(slot, params), this.gateClient(method, signal));
  }

  onLoss(error: Refusal): void {
    const { log, turn } = this.session;
    log.warn("an update from the agent was dropped", { code: error.reason });
    turn?.cancel(error);
  }

  /** The session has lost its worker, or left it. */
  onUnbound(): void {
    const { questions, details, gate, holds } = this.session;
    holds.onUnbound();
    questions.withdrawAll();
    details.endRunningChildren();
    gate.endTurn();
  }

  trace(line: string): void {
    // A trace is an aid, and no reason to fail a turn.
    this.traces.add(this.session.record.key, line).catch(logIfFault);
  }

  /** What was allowed in a turn holds until the turn and its subagents are over. */
  endApprovalsIfIdle(): void {
    if (!this.isAtWork) this.session.gate.endTurn();
  }

  flushTags(): void {
    if (this.tags) this.addPieces(this.tags.scanner.flush(), this.tags);
    this.tags = undefined;
  }

  /** Swaps the agent's session ids for the gateway's, in place. */
  private withOurIds(slot: Slot, params: Params): Params {
    const { id } = this.session.record;
    params.sessionId = ourIdOf(slot, id, params.sessionId);
    if (params.toolCall) translateReferences(slot, id, fieldsOf(params.toolCall));
    return params;
  }

  /** Notes what an update changes about the session. */
  private observe(slot: Slot, kind: UpdateKind, params: Params): void {
    const { record, log, details, gate, turn } = this.session;
    const update = fieldsOf<SessionUpdate>(params.update);
    if (kind === "subagent_update" && typeof update.sessionId === "string") slot.bind(update.sessionId);
    translateReferences(slot, record.id, update);
    if (kind === "subagent_update") {
      details.noteChildState(params);
      this.endApprovalsIfIdle();
    }
    if (update.kind === "execute") slot.jobs?.noteWork(true);
    if (kind === "tool_call" || kind === "tool_call_update") turn?.spans?.noteToolCall(update);
    if (kind === "session_info_update" && echoesGateway(update.title)) delete update.title;
    params.update = gate.observe(update);
    if (params.sessionId !== record.id) return;
    turn?.metering?.noteUpdate(update);
    details.updateSettings(afterUpdate(record.details.settings, update));
    if (kind === "session_info_update" && typeof update.title === "string" && !turn?.hidden) {
      record.title = titleFrom(update.title);
      log.writer?.saveRecord();
    }
  }

  private scan(mode: "event" | "both", params: Params, isHidden: boolean): boolean {
    const { text } = fieldsOf(fieldsOf(params.update).content);
    if (typeof text !== "string" || params.sessionId !== this.session.record.id) return false;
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
    const { sessionId } = params;
    const { writer } = this.session.log;
    for (const piece of pieces) {
      const entry =
        piece.type === "event"
          ? noticeEntry(GATEWAY.structuredEvent, { sessionId, tag: piece.tag, data: piece.data })
          : notificationEntry(ACP.update, withText(piece.text));
      writer?.add(hiddenIf(isHidden, entry));
    }
  }

  private gateClient(method: string, signal: AbortSignal): GateClient {
    const { record, log, questions } = this.session;
    const ask = async (asked: string, question: Params) => {
      // A question must not overtake the updates that came before it.
      await log.writer?.flushed();
      const turn = isForPerson(asked) ? this.session.turn : undefined;
      const answer = questions.ask(asked, question, turn?.isCancelled ? AbortSignal.abort() : signal);
      turn?.spans?.waitForPerson(question, answer);
      return answer;
    };
    return {
      hidden: this.session.turn?.hidesAgent ?? false,
      forward: async (question) => (await ask(method, question)).response,
      ask: (question) =>
        ask(ACP.requestPermission, question).then(withWhoDecided, (error: unknown) => ({
          response: logIfFault(error),
          by: "unattended",
        })),
      record: async (decision) => {
        if (!log.writer) throw claimLost();
        log.writer.add(noticeEntry(GATEWAY.permissionDecided, { sessionId: record.id, ...decision }));
        await log.writer.flushed();
      },
    };
  }
}

/** A client answers `cancelled` by itself, when a turn is stopped or it has nobody to ask. */
function withWhoDecided({ response, by }: Answer): Answer {
  return { response, by: fieldsOf(fieldsOf(response).outcome).outcome === "cancelled" ? "cancel" : by };
}
