/** The runs of a line leave the queue in order. A user has several, so that no run waits for a pool that it does not need. */
export interface Line {
  owner: string;
  /** Sorted, and without those that were not in the config when the run was accepted. */
  agents: string[];
  /** Present if its runs follow up on a session that is at work. */
  followUp?: { sessionId: string; whenBusy: string };
}

export function nameOfLine({ owner, agents, followUp }: Line): string {
  return JSON.stringify({ owner, agents, followUp });
}

export function lineOf({ line }: { line: string | null }): Line {
  return line === null ? { owner: "", agents: [] } : JSON.parse(line);
}
