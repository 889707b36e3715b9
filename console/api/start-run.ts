import type { ContentBlock } from "@agentclientprotocol/sdk";
import { DAY } from "../../client/durations.ts";
import type { Run } from "../../client/runs.ts";
import { RequestFailed, read } from "./request.ts";

/** The longest that the gateway allows, since a turn may wait for a person. */
const TIMEOUT_MS = DAY;

export interface Task {
  agents: string[];
  repository?: string;
  ref?: string;
}

/** The run goes on when the page is closed. A second call with the same key gives the same run. */
export function startRun(key: string, prompt: ContentBlock[], task?: Task): Promise<Run> {
  const json = { ...task, prompt, approvals: "wait", timeoutMs: TIMEOUT_MS };
  return read("/v2/runs", {
    method: "POST",
    headers: { prefer: "respond-async", "idempotency-key": key },
    json,
  });
}

/** Only the gateway's own refusal, which has a code, says that it has not. */
export function mayHaveStarted(error: Error): boolean {
  return !(error instanceof RequestFailed && error.code);
}
