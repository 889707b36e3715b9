import { type RunResult, verdictOf, wentWell } from "../../client/runs.ts";
import { useApprovals } from "../api/approvals.ts";

const PHASES = {
  queued: "queued",
  checkout: "checking out",
  turn: "working",
  verify: "verifying",
  push: "pushing",
};

/** Where one agent's part of a run is, or how it has ended. */
export function RunVerdict({ result }: { result: RunResult }) {
  const isWaiting = useApprovals().data?.some(({ sessionId }) => sessionId === result.sessionId);
  if (!result.phase)
    return (
      <span className={`badge verdict ${toneOf(result)}`}>{verdictOf(result).replaceAll("_", " ")}</span>
    );
  return isWaiting ? (
    <a className="badge warn" href="#/approvals">
      waits for an approval
    </a>
  ) : (
    <span className="badge">{PHASES[result.phase]}</span>
  );
}

function toneOf(result: RunResult): string {
  if (result.outcome === "cancelled") return "";
  if (!wentWell(result)) return "bad";
  return (result.rejectedCount ?? result.rejected.length) > 0 ? "warn" : "good";
}
