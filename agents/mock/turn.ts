import type {
  RequestPermissionRequest,
  RequestPermissionResponse,
  SessionUpdate,
} from "@agentclientprotocol/sdk";

/** What a scripted turn is given. */
export interface Turn {
  text: string;
  /** Counts from 1, and goes on after a load, which shows that the history was kept. */
  number: number;
  cwd: string;
  signal: AbortSignal;
  /** Throws once the turn is cancelled. */
  send(update: SessionUpdate): Promise<void>;
  ask(question: Omit<RequestPermissionRequest, "sessionId">): Promise<RequestPermissionResponse>;
}

export async function say(turn: Turn, ...chunks: string[]): Promise<void> {
  for (const text of chunks) {
    await turn.send({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
  }
}
