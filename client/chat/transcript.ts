import type { ContentBlock, PlanEntry, StopReason } from "@agentclientprotocol/sdk";
import { fromRpc } from "../error.ts";
import { ACP, GATEWAY } from "../methods.ts";
import { type ErrorBody, fieldsOf, listOf, type Params, textOf } from "../wire.ts";
import { Draft } from "./draft.ts";
import type { LogEvents } from "./events.ts";
import type { Replay } from "./options.ts";
import type { Decision, Hidden, Turn } from "./snapshot.ts";

/** How many turns a page of history has, unless the caller says. */
export const PAGE_TURNS = 20;

export type Tell = <Name extends keyof LogEvents>(name: Name, event: LogEvents[Name]) => void;

/** Makes turns from a session's log, whether that comes live, in a replay or in a page of history. */
export class Transcript {
  private drafts: Draft[] = [];
  private shown?: readonly Turn[];

  constructor(private readonly tell: Tell = () => {}) {}

  /** A page of history, without what its subagents said. */
  static of(page: Replay, sessionId: string): Transcript {
    const transcript = new Transcript();
    for (const { method, params } of page.turns.flatMap(({ messages }) => messages))
      if (params.sessionId === sessionId) transcript.apply(method, params);
    return transcript;
  }

  get turns(): readonly Turn[] {
    this.shown ??= this.drafts.map(({ turn }) => turn).filter(isShown);
    return this.shown;
  }

  /** The number of the oldest turn that is here. */
  get oldest(): number | undefined {
    return this.drafts[0]?.facts.number;
  }

  get latest(): Draft | undefined {
    return this.drafts.at(-1);
  }

  /** The turn that this prompt began or steered, if it is here. */
  turnOf(promptId: string): Turn | undefined {
    return this.drafts.findLast(({ facts }) => facts.promptIds?.includes(promptId))?.turn;
  }

  apply(method: string, params: Params): void {
    this.shown = undefined;
    if (method === ACP.update) this.update(fieldsOf(params.update));
    else if (method === GATEWAY.turnStarted) this.start(params);
    else if (method === GATEWAY.turnEnded) this.end(params);
    else if (method === GATEWAY.steered) this.steer(params);
    else if (method === GATEWAY.contextRebuilt) this.current.note({ contextRebuilt: true });
    else if (method === GATEWAY.undone)
      this.current.add({
        type: "undone",
        turn: Number(params.turn),
        redo: params.redo === true,
        clashes: params.clashes as string[] | undefined,
      });
    else if (method === GATEWAY.verified)
      this.current.add({
        type: "verified",
        exitCode: Number(params.exitCode),
        output: String(params.output),
        tree: String(params.tree),
      });
    else if (method === GATEWAY.pushed)
      this.current.add({ type: "pushed", branch: String(params.branch), commit: String(params.commit) });
    else if (method === GATEWAY.structuredEvent) {
      const event = { tag: String(params.tag), data: params.data };
      this.current.add({ type: "event", ...event });
      this.tell("structured_event", event);
    } else if (method === GATEWAY.permissionDecided) {
      const { toolCallId, title, kind, decision, by, rule, answer } = params as unknown as Decision;
      const decided = { toolCallId, title, kind, decision, by, rule, answer };
      this.current.add({ type: "decision", ...decided });
      this.tell("permission_decided", decided);
    }
  }

  /** Turns that are here already are left out. So is a page that would leave a hole. */
  prepend(page: Replay, sessionId: string): void {
    const oldest = this.oldest ?? 0;
    const turns = page.turns.filter(({ turn }) => turn < oldest);
    if (turns.at(-1)?.turn !== oldest - 1) return;
    this.drafts = [...Transcript.of({ turns }, sessionId).drafts, ...this.drafts];
    this.shown = undefined;
  }

  /** What an agent says between turns goes with the turn before. */
  private get current(): Draft {
    const draft = this.latest ?? new Draft({ number: 0, running: false });
    if (this.drafts.length === 0) this.drafts.push(draft);
    return draft;
  }

  private start({ turn, at, hidden, promptId }: Params): void {
    const facts = { number: Number(turn), running: true, startedAt: Number(at) };
    this.drafts.push(new Draft(hidden ? { ...facts, hidden: hidden as Hidden } : facts));
    this.current.addPromptId(textOf(promptId));
    this.tell("turn_started", { turn: this.current.turn });
  }

  /** The message's blocks follow. */
  private steer({ promptId }: Params): void {
    this.current.addPromptId(textOf(promptId));
    this.current.add({ type: "user", content: [], steered: true });
  }

  private end({ at, result, error, usage }: Params): void {
    const outcome = error
      ? { error: fromRpc(error as ErrorBody) }
      : { stopReason: textOf(fieldsOf(result).stopReason) as StopReason | undefined };
    this.current.note({
      running: false,
      endedAt: Number(at),
      ...outcome,
      ...(usage ? { usage: usage as Turn["usage"] } : {}),
    });
    this.tell("turn_completed", { turn: this.current.turn });
  }

  private update(update: Params): void {
    const kind = update.sessionUpdate;
    if (kind === "agent_message_chunk") this.say("text", update);
    else if (kind === "agent_thought_chunk") this.say("thought", update);
    else if (kind === "tool_call" || kind === "tool_call_update")
      this.tell("tool_update", { toolCall: this.current.updateTool(update) });
    else if (kind === "user_message_chunk" && isContent(update.content)) {
      this.current.addUserContent(update.content);
      this.tell("user_content", { content: update.content });
    } else if (kind === "plan") {
      const entries = listOf(update.entries).filter(({ content }) => textOf(content)) as PlanEntry[];
      this.current.setPlan(entries);
      this.tell("plan", { entries });
    }
  }

  private say(type: "text" | "thought", { content, messageId }: Params): void {
    if (!isContent(content)) return;
    if (content.type !== "text") this.current.add({ type: "content", content });
    else if (content.text !== "") {
      this.current.addText(type, content.text, messageId);
      this.tell(`${type}_delta`, { delta: content.text });
    }
  }
}

function isContent(value: unknown): value is ContentBlock {
  const { type, text } = fieldsOf(value);
  return typeof (type === "text" ? text : type) === "string";
}

/** A hidden turn shows only if it has something that must not be missed: a decision, or an error. */
function isShown({ hidden, parts, error }: Turn): boolean {
  return hidden !== "turn" || parts.length > 0 || error !== undefined;
}
