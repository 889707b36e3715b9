import { AgentChatClient, type ChatOptions, GatewayError } from "../../client/index.ts";
import { messageOf } from "../../src/rpc/errors.ts";
import { ignore } from "../../src/rpc/waiting.ts";
import { explained } from "../remote.ts";
import type { Asker } from "./asker.ts";

/** The same fields as a result of `POST /v2/runs`. */
export interface Result {
  agent?: string;
  sessionId?: string;
  text: string;
  stopReason: string | null;
  durationMs: number;
  error?: { code: string; message: string };
}

/** One prompt to one agent. */
export class Conversation {
  readonly client: AgentChatClient;
  private text = "";
  private isSent = false;

  constructor(
    private readonly options: ChatOptions,
    asker: Asker,
  ) {
    this.client = new AgentChatClient(options);
    this.client.on("permission_required", ({ permission }) => asker.ask(this.client, permission));
    this.client.on("text_delta", ({ delta, replayed }) => {
      if (!replayed) this.text += delta;
    });
  }

  /** A failure is part of the result. */
  async send(prompt: string): Promise<Result> {
    const start = performance.now();
    const outcome = await this.converse(prompt).catch(explained).catch(outcomeOf);
    const { agent = this.options.agent, sessionId } = this.client.snapshot;
    this.client.close();
    return {
      agent,
      sessionId,
      text: this.text,
      durationMs: Math.round(performance.now() - start),
      ...outcome,
    };
  }

  cancel(): void {
    if (this.isSent) this.client.cancel().catch(ignore);
    else this.client.close();
  }

  private async converse(prompt: string): Promise<Pick<Result, "stopReason">> {
    await this.client.connect();
    this.isSent = true;
    return { stopReason: (await this.client.sendMessage(prompt)).stopReason };
  }
}

function outcomeOf(error: unknown): Pick<Result, "stopReason" | "error"> {
  const code = error instanceof GatewayError ? error.code : "internal_error";
  return code === "closed"
    ? { stopReason: "cancelled" }
    : { stopReason: null, error: { code, message: messageOf(error) } };
}
