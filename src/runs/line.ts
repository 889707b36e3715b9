import type { RunRow } from "../store/tables/runs.ts";
import { summariesOf } from "./results.ts";

/** The runs of a line leave the queue in order. A user has several, so that no run waits for a pool that it does not need. */
export interface Line {
  owner: string;
  /** Sorted, and without those that were not in the config when the run was accepted. */
  agents: string[];
  /** Present if its runs are follow-ups: they name a session, and may wait for it. */
  whenBusy?: string;
  /** Follow-ups share a line until their session is at work. A line for every session would let one user make thousands. */
  sessionId?: string;
}

export function nameOfLine({ owner, agents, whenBusy, sessionId }: Line): string {
  return JSON.stringify({ owner, agents, whenBusy, sessionId });
}

export function lineOf({ line }: Pick<RunRow, "line">): Line {
  return line === null ? { owner: "", agents: [] } : JSON.parse(line);
}

/** For a follow-up: its session, and the name of that session's line. */
export function followUpOf(row: RunRow): { sessionId: string; line: string } | undefined {
  const line = lineOf(row);
  const sessionId = line.whenBusy && summariesOf(row)[0]?.sessionId;
  return sessionId ? { sessionId, line: nameOfLine({ ...line, sessionId }) } : undefined;
}
