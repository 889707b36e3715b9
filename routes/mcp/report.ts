import type { Changes, CommandResult } from "../../client/checkouts.ts";
import type { RunResult } from "../../client/runs.ts";

const MAX_NAMED_FILES = 100;
const MAX_OUTPUT_LENGTH = 4000;

/** A result as text for a model to read. The structured content beside it has all that this leaves out. */
export function report(result: RunResult): string {
  const { agent, sessionId, text, stopReason, durationMs, rejected, error, changes, verify } = result;
  const facts = [
    error?.code ?? stopReason,
    `${(durationMs / 1000).toFixed(1)} s`,
    sessionId && `sessionId ${sessionId}`,
  ];
  return [
    `## ${agent} (${facts.filter(Boolean).join(", ")})`,
    text,
    ...rejected.map(({ title, kind, by }) => `Rejected (${by}): ${title ?? kind}`),
    changes && changesLine(changes),
    result.outcome === "incomplete" && `Incomplete: ${changes?.refusal?.message}`,
    verify && verdictOf(verify),
    error?.message,
  ]
    .filter(Boolean)
    .join("\n");
}

function changesLine({ files }: Changes): string {
  const paths = files.slice(0, MAX_NAMED_FILES).map(({ path }) => path);
  return `Changed: ${paths.join(", ") || "nothing"}${files.length > paths.length ? ", and more" : ""}`;
}

function verdictOf({ exitCode, output }: CommandResult): string {
  return exitCode === 0
    ? "verify passed"
    : `verify failed with ${exitCode}:\n${output.slice(-MAX_OUTPUT_LENGTH)}`;
}
