import type { RunResult } from "../../client/runs.ts";
import type { Usage } from "../../client/usage.ts";
import { changeCount, fileLines, refusalLines } from "../checkouts/describe.ts";
import { dollars, oneLine, seconds } from "../terminal.ts";

const MAX_LISTED = 20;
const VERIFY_LINES = 10;

/** Who, how the turn ended, its time and its cost. */
export function headingOf({ agent, stopReason, durationMs, error, usage }: RunResult): string {
  return `${agent}: ${error?.code ?? stopReason} in ${seconds(durationMs)}${usage ? `, ${describeCost(usage)}` : ""}`;
}

/** What came of a turn, besides what the agent said. */
export function outcomeLines({ verify, changes, rejected, pushed, pullRequest }: RunResult): string[] {
  const lines: string[] = [];
  if (verify)
    lines.push(verify.exitCode === 0 ? "✓ verify passed" : `✗ verify failed with ${verify.exitCode}`);
  if (changes)
    lines.push(changeCount(changes), ...firstOf(fileLines(changes.files)), ...refusalLines(changes));
  if (pushed) lines.push(oneLine(`Pushed ${pushed.commit} to ${pushed.branch}`));
  if (pullRequest) lines.push(oneLine(`Pull request: ${pullRequest.url}`));
  lines.push(...firstOf(rejected.map(({ title, kind }) => oneLine(`Rejected: ${title ?? kind}`))));
  if (verify?.exitCode && verify.output.trim())
    lines.push("verify ended with:", ...verify.output.trimEnd().split("\n").slice(-VERIFY_LINES));
  return lines;
}

function describeCost({ usd, unpricedRequests, inputTokens, outputTokens }: Usage): string {
  if (usd === null) return `${(inputTokens + outputTokens).toLocaleString("en-US")} tokens`;
  return `${unpricedRequests ? "over " : ""}${dollars(usd)}`;
}

function firstOf(lines: string[]): string[] {
  const more = lines.length - MAX_LISTED;
  return more > 0 ? [...lines.slice(0, MAX_LISTED), `… and ${more} more`] : lines;
}
