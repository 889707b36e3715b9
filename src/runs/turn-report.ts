import { ACP, GATEWAY } from "../../client/methods.ts";
import type { Rejection, RunResult } from "../../client/runs.ts";
import { addUsage, type Usage } from "../../client/usage.ts";
import { fieldsOf, itemsOf, type Params } from "../rpc/message.ts";

const MAX_TEXT_LENGTH = 2 ** 22;
const MAX_REJECTIONS = 100;

/** `joined`: the prompt has steered a turn that someone else started. */
export type PromptStage = "sent" | "queued" | "started" | "joined" | "ended";

interface Listener {
  onStage(stage: PromptStage): void;
  onUpdate(update: Params): Promise<void> | undefined;
}

/** Follows one prompt through its session's notifications, and adds what its turn says and uses to a result. */
export class TurnReport {
  stage: PromptStage = "sent";
  private hasSaid = false;

  constructor(
    private readonly promptId: string,
    private readonly result: RunResult,
    private readonly listener: Listener,
  ) {}

  /** The log has the prompt. */
  get isLogged(): boolean {
    return this.stage !== "sent" && this.stage !== "queued";
  }

  take(method: string, params: Params): Promise<void> | undefined {
    const { result, promptId } = this;
    if (params.sessionId !== result.sessionId || this.stage === "ended") return undefined;
    if (!this.isLogged) {
      if (method === GATEWAY.turnStarted && params.promptId === promptId) this.enter("started");
      else if (method === GATEWAY.steered && params.promptId === promptId) this.enter("joined");
      else if (
        this.stage === "sent" &&
        method === GATEWAY.queueChanged &&
        itemsOf(params.queued).some((each) => each.promptId === promptId)
      )
        this.enter("queued");
    } else if (method === ACP.update) return this.takeUpdate(fieldsOf(params.update));
    else if (method === GATEWAY.permissionDecided && params.decision === "deny") {
      const { title, kind, by, rule } = params as unknown as Rejection;
      if (result.rejected.length < MAX_REJECTIONS) result.rejected.push({ title, kind, by, rule });
    } else if (method === GATEWAY.turnEnded) {
      if (params.usage) result.usage = addUsage(result.usage, params.usage as Usage);
      this.stage = "ended";
    }
    return undefined;
  }

  private enter(stage: PromptStage): void {
    this.stage = stage;
    this.listener.onStage(stage);
  }

  private takeUpdate(update: Params): Promise<void> | undefined {
    const { result } = this;
    const { text } = fieldsOf(update.content);
    if (update.sessionUpdate === "agent_message_chunk" && typeof text === "string") {
      // An empty line sets it off from what the agent said in an earlier turn.
      const said = this.hasSaid || result.text === "" ? text : `\n\n${text}`;
      const room = MAX_TEXT_LENGTH - result.text.length;
      result.text += said.slice(0, room);
      if (said.length > room) result.truncated = true;
      this.hasSaid = true;
    }
    return this.listener.onUpdate(update);
  }
}
