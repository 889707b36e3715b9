import type { SubagentUpdate } from "@agentclientprotocol/sdk";
import { ACP } from "../../client/methods.ts";
import { MAX_KEPT_BYTES, sizeOf } from "../rpc/limits.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import type { SessionDetails, SessionRecord } from "../store/tables/sessions.ts";
import { AgentMemory } from "./binding/agent-memory.ts";
import { notificationEntry } from "./log/entries.ts";
import type { SessionLog } from "./log/log.ts";

const MAX_PROMPT_IDS = 48;
const MAX_UNSENT_TURNS = 5;
const MAX_NOTES = 10;
const MAX_CHILDREN = 100;
const MAX_CHILD_ID_LENGTH = 1024;
const AT_WORK = new Set<unknown>(["running", "requires_action"]);

/** Every change to a session's details, but for `memory`'s fields and the `size` that the log's writer measures. */
export class Details {
  readonly memory: AgentMemory;

  constructor(
    private readonly record: SessionRecord,
    private readonly log: Pick<SessionLog, "writer" | "warn">,
  ) {
    this.memory = new AgentMemory(record, (change) => this.save(change));
  }

  setSetup(setup: Params, secrets: SessionDetails["secrets"]): void {
    this.save({ setup, secrets });
  }

  setSettings(settings: Params): void {
    this.save({ settings });
  }

  /** For settings that an agent changes after the session has opened, when it is too late to refuse them. */
  updateSettings(settings: Params): void {
    if (settings === this.record.details.settings) return;
    if (sizeOf(settings) <= MAX_KEPT_BYTES) this.setSettings(settings);
    else this.log.warn("the agent's options are over 1 MB, and were not kept");
  }

  setRemembered(remembered: string[]): void {
    this.save({ remembered });
  }

  setReportedUsd(reportedUsd: number): void {
    this.save({ reportedUsd });
  }

  /** A prompt on a lost socket can arrive after the copy that its client sent again, so their ids are kept. */
  addPromptId(promptId: unknown): void {
    this.save({ promptIds: [...(this.record.details.promptIds ?? []), promptId].slice(-MAX_PROMPT_IDS) });
  }

  addNote(note: string): void {
    const others = (this.record.details.notes ?? []).filter((each) => each !== note);
    this.save({ notes: [...others, note].slice(-MAX_NOTES) });
  }

  clearNotes(): void {
    this.save({ notes: undefined });
  }

  addSteering(origin: string, turn: number): void {
    const steeredBy: SessionDetails["steeredBy"] = [...(this.record.details.steeredBy ?? []), [origin, turn]];
    this.save({ steeredBy: steeredBy.slice(-MAX_PROMPT_IDS) });
  }

  /** The first is kept in any case, since it mostly has the task. */
  addUnsentTurn(turn: number): void {
    const [first = turn, ...later] = [...(this.record.details.unsentTurns ?? []), turn];
    this.save({ unsentTurns: [first, ...later.slice(1 - MAX_UNSENT_TURNS)] });
  }

  clearUnsentTurns(): void {
    this.save({ unsentTurns: undefined });
  }

  /** Keeps `runningChildren` in step with a `subagent_update` that has the gateway's ids in it. */
  noteChildState(params: Params): void {
    const { sessionId: child, state } = fieldsOf<SubagentUpdate>(params.update);
    if (typeof child !== "string" || state === undefined) return;
    const { [child]: parent, ...others } = this.record.details.runningChildren ?? {};
    const isRunning = AT_WORK.has(fieldsOf(state).state);
    if (isRunning === (parent !== undefined)) return;
    const isTooMuch = Object.keys(others).length >= MAX_CHILDREN || child.length > MAX_CHILD_ID_LENGTH;
    if (isRunning && isTooMuch) return;
    if (isRunning) others[child] = String(params.sessionId);
    this.save({ runningChildren: Object.keys(others).length > 0 ? others : undefined });
  }

  /** Subagents end with their worker, which can no longer say so. */
  endRunningChildren(): void {
    const { writer } = this.log;
    const { runningChildren } = this.record.details;
    if (!writer || !runningChildren) return;
    for (const [child, parent] of Object.entries(runningChildren)) {
      const update = { sessionUpdate: "subagent_update", sessionId: child, state: { state: "idle" } };
      writer.add(notificationEntry(ACP.update, { sessionId: parent, update }));
    }
    this.save({ runningChildren: undefined });
  }

  /** The change is stored with the log's next batch. */
  private save(change: Partial<SessionDetails>): void {
    Object.assign(this.record.details, change);
    this.log.writer?.saveRecord();
  }
}
