import type { ContentBlock, PlanEntry } from "@agentclientprotocol/sdk";
import type { Params } from "../wire.ts";
import type { Part, ToolCall, Turn } from "./snapshot.ts";
import { mergeToolCall } from "./tool-call.ts";

type Facts = Omit<Turn, "parts">;

/** A turn as it is being written. A change touches one part, and a `Turn` is made only when someone looks. */
export class Draft {
  private readonly parts: Part[] = [];
  /** Where the parts are that later updates replace: each tool call, and the plan. */
  private readonly places = new Map<string, number>();
  private messageId: unknown;
  private made?: Turn;

  constructor(public facts: Facts) {}

  get turn(): Turn {
    this.made ??= { ...this.facts, parts: [...this.parts] };
    return this.made;
  }

  note(facts: Partial<Facts>): void {
    this.facts = { ...this.facts, ...facts };
    this.made = undefined;
  }

  add(part: Part, place = this.parts.length): void {
    this.parts[place] = part;
    this.made = undefined;
  }

  addPromptId(id: string | undefined): void {
    if (id !== undefined) this.note({ promptIds: [...(this.facts.promptIds ?? []), id] });
  }

  addUserContent(block: ContentBlock): void {
    const last = this.parts.at(-1);
    if (last?.type === "user")
      this.add({ ...last, content: [...last.content, block] }, this.parts.length - 1);
    else this.add({ type: "user", content: [block] });
  }

  addText(type: "text" | "thought", text: string, messageId: unknown): void {
    const last = this.parts.at(-1);
    const continues = last?.type === type && (messageId ?? this.messageId) === this.messageId;
    this.messageId = messageId ?? this.messageId;
    if (continues) this.add({ type, text: last.text + text }, this.parts.length - 1);
    else this.add({ type, text });
  }

  setPlan(entries: PlanEntry[]): void {
    this.add({ type: "plan", entries }, this.placeOf("plan"));
  }

  /** The call as it would be after this update. */
  merged(update: Params): ToolCall {
    const part = this.parts[this.places.get(`tool ${update.toolCallId}`) ?? -1];
    return mergeToolCall(update, part?.type === "tool" ? part.toolCall : undefined);
  }

  updateTool(update: Params): ToolCall {
    const toolCall = this.merged(update);
    this.add({ type: "tool", toolCall }, this.placeOf(`tool ${toolCall.id}`));
    return toolCall;
  }

  private placeOf(key: string): number {
    const place = this.places.get(key) ?? this.parts.length;
    this.places.set(key, place);
    return place;
  }
}
