import { stripVTControlCharacters } from "node:util";
import type { RunResult } from "../../client/runs.ts";
import { checkoutFolder } from "../checkouts/places.ts";
import { inertBlock, inertCode, inertQuote } from "../forges/text/inert.ts";
import { describeCost } from "../pull-requests/receipt.ts";
import { scrubberFor } from "../pull-requests/secrets.ts";
import { readRun, summariesOf } from "../runs/results.ts";
import { lastWords } from "../sessions/log/history.ts";
import type { Round } from "../store/tables/rounds.ts";
import type { Scope } from "./context.ts";

const MAX_RETRIES = 2;
const OUTPUT_LENGTH = 3000;
const MAX_REJECTIONS_NAMED = 5;

/** Brings a round in step with its run, in place and in the store. */
export async function followRun(scope: Scope, round: Round): Promise<void> {
  const { store, shares } = scope.context;
  const { details } = round;
  if (round.state !== "running") return;
  const row = await store.runs.get(String(details.run));
  if (row && row.state !== "done") {
    const sessionId = summariesOf(row)[0]?.sessionId;
    if (sessionId === details.sessionId) return;
    details.sessionId = sessionId;
    return store.rounds.save(round);
  }
  const [result] = row ? (await readRun(store.runs, shares, row)).results : [];
  const { retries = 0, comment, digest } = details;
  // The forge may have gone down while the run was queued. A round starts again only once it answers.
  const wasNotFetched =
    !result?.sessionId && ["checkout_failed", "forge_unavailable"].includes(String(result?.error?.code));
  if (wasNotFetched && retries < MAX_RETRIES)
    return store.rounds.giveBack(
      Object.assign(round, { state: "waiting", details: { retries: retries + 1, comment, digest } }),
    );
  const report = result
    ? await reportOf(scope, round, result)
    : "Its run is no longer kept, so its result is not known.";
  round.state = "ended";
  Object.assign(details, { sessionId: result?.sessionId, report, endedAt: Date.now() });
  await store.rounds.save(round);
}

async function reportOf({ context, repository }: Scope, round: Round, result: RunResult): Promise<string> {
  const { sessionId, attempts, rejected, usage } = result;
  const scrubber = scrubberFor(context.config, repository);
  const session = sessionId === undefined ? undefined : await context.store.sessions.get(sessionId);
  const folder = session?.checkout && `${checkoutFolder(session.checkout)}/`;
  const scrub = (text: string) =>
    scrubber.scrub(stripVTControlCharacters(folder ? text.replaceAll(folder, "") : text));
  // With no text it had no turn, and the log has an earlier round's.
  const words = session && result.text ? await lastWords(context.store.log, session, attempts) : "";
  const refused = rejected
    .slice(0, MAX_REJECTIONS_NAMED)
    .map(({ title, kind }) => inertCode(scrub(title ?? kind ?? "a tool")));
  return [
    outcomeOf(round, result, (output) => inertBlock(scrub(output).slice(-OUTPUT_LENGTH))),
    words && inertQuote(scrub(words)),
    refused.length > 0 &&
      `The gateway's policy did not allow: ${refused.join(", ")}${rejected.length > refused.length ? " and more" : ""}. Its operator can add a rule for that.`,
    usage && `This round cost ${describeCost(usage)}.`,
  ]
    .filter(Boolean)
    .join("\n\n");
}

function outcomeOf({ details }: Round, result: RunResult, block: (output: string) => string): string {
  const { outcome, error, stopReason, verify, changes, pushed, pullRequest, attempts = 1 } = result;
  const where = pushed ? `The work is on the branch ${inertCode(pushed.branch)}.` : "Nothing was pushed.";
  if (outcome === "cancelled") return `**Cancelled.** ${where}`;
  if (error?.code === "request_cancelled" && !pushed)
    return "**Cancelled** during its push, which may have arrived all the same.";
  if (outcome === "failed")
    return `**Failed.** ${where}\n\n${block(error ? `${error.code}: ${error.message}` : `The agent stopped with ${stopReason}.`)}`;
  if (outcome === "incomplete")
    return `**The work cannot be pushed.**\n\n${block(changes?.refusal?.message ?? "")}`;
  if (outcome === "verify_failed")
    return `**The repository's checks failed**, after ${attempts} ${attempts === 1 ? "attempt" : "attempts"}. ${where}\n\n${block(verify?.output ?? "")}`;
  if (!pushed || !pullRequest || details.heads?.includes(pushed.commit))
    return result.rejected.length > 0
      ? "**No file was changed**, and some tool calls were refused."
      : "**Done.** No file was changed.";
  return `**Done.** Pushed ${pushed.commit} to ${pullRequest.url}`;
}
