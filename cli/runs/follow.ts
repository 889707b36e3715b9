import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../../client/error.ts";
import type { Run } from "../../client/runs.ts";
import { callGateway } from "../remote.ts";
import { oneLine } from "../terminal.ts";

const FIRST_PAUSE = 200;
const LONGEST_PAUSE = 2000;
/** A run outlives these, so the wait for it does too. */
const PASSING = ["gateway_unreachable", "http_error", "rate_limited", "shutting_down", "storage_failed"];

export function readRun(url: string, id: string): Promise<Run> {
  return callGateway(url, `/v2/runs/${encodeURIComponent(id.trim())}`);
}

export function cancelRun(url: string, id: string): Promise<void> {
  return callGateway(url, `/v2/runs/${encodeURIComponent(id.trim())}/cancel`, { method: "POST" });
}

/** Waits until the runs are done, and says on stderr how each gets on. */
export async function follow(url: string, started: Run[]): Promise<Run[]> {
  const runs = [...started];
  const said = new Map<string, string>();
  const say = (about: string, line: string) => {
    if (said.get(about) !== line) console.error(oneLine(line));
    said.set(about, line);
  };
  for (const run of runs) say(run.id, progressOf(run));
  for (let pause = FIRST_PAUSE; runs.some(({ state }) => state !== "done"); ) {
    await sleep(pause);
    pause = Math.min(LONGEST_PAUSE, pause * 1.2);
    try {
      for (const [index, { id, state }] of runs.entries()) {
        if (state === "done") continue;
        const run = await readRun(url, id);
        runs[index] = run;
        say(id, progressOf(run));
        // Those behind it mostly wait too, and each look counts toward the user's rate.
        if (run.phase === "queued") break;
      }
      said.delete("gateway");
    } catch (error) {
      if (!hasCode(error, ...PASSING)) throw error;
      say("gateway", `Still waiting: the gateway gave no answer (${error.code}).`);
    }
  }
  return runs;
}

function progressOf({ id, repository, results }: Run): string {
  const parts = results.map(({ agent, phase, outcome, attempts = 1 }) => {
    return `${agent}: ${outcome ?? phase}${attempts > 1 ? ` (attempt ${attempts})` : ""}`;
  });
  return `${[id, repository].filter(Boolean).join(" ")} ${parts.join(", ")}`;
}
