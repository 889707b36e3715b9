import { TriangleAlert } from "lucide-react";
import type { RunResult } from "../../client/runs.ts";
import { useChanges } from "../api/checkouts.ts";
import { failedWith } from "../api/request.ts";
import { FileSummary } from "../checkout/file-summary.tsx";
import { PullRequestRemark } from "../checkout/pull-request.tsx";
import { PushedRemark } from "../checkout/remarks.tsx";
import { duration } from "../parts/duration.ts";
import { Figures } from "../parts/figures.tsx";
import { Notice } from "../parts/notice.tsx";
import { plural } from "../parts/plural.ts";
import { sessionLink } from "../shell/route.ts";
import { costOf } from "../usage/amounts.ts";

const FILES_LISTED = 8;

/** What sets one agent's result beside another's. A later turn, undo or upload can outdate it. */
export function Outcome(result: RunResult) {
  const { sessionId = "", outcome, usage, changes, verify, pushed, pullRequest } = result;
  const { data, error, refetch } = useChanges(sessionId, {}, { isNeeded: changes !== undefined });
  const now = data && "tree" in data ? data : undefined;
  const isOutdated = now && changes?.tree !== undefined && now.tree !== changes.tree;
  const files = changes?.files ?? [];
  const verdict = verify?.exitCode ? (
    <span className="bad">failed</span>
  ) : (
    <span className="good">passed</span>
  );
  const latestPull = now?.pullRequest ?? pullRequest;
  return (
    <div className="outcome">
      <Figures
        of={{
          Verify: verify ? isOutdated ? <span className="warn">outdated</span> : verdict : "–",
          Changes: changes ? (
            <a href={sessionLink(sessionId, "changes")}>{plural(files.length, "file")}</a>
          ) : (
            "–"
          ),
          Time: duration(timeOf(result)),
          Cost: usage ? costOf(usage) : "–",
        }}
      />
      {isOutdated && (
        <p className="remark">
          <TriangleAlert className="warn" /> The files have changed since this run.
        </p>
      )}
      {error && !failedWith(error, 404) && (
        <Notice error={`The files may have changed since this run. ${error.message}`} retry={refetch} />
      )}
      {outcome === "incomplete" && <Notice error={changes?.refusal} />}
      {pushed && <PushedRemark {...pushed} />}
      {latestPull && <PullRequestRemark {...latestPull} />}
      {files.slice(0, FILES_LISTED).map((file) => (
        <p key={file.path} className="row">
          <FileSummary {...file} />
        </p>
      ))}
      {files.length > FILES_LISTED && <small>and {files.length - FILES_LISTED} more</small>}
    </div>
  );
}

/** A result's own `durationMs` leaves out `verify` and the push. One from an earlier release has no steps. */
function timeOf({ durationMs, steps = [] }: RunResult): number {
  return Math.max(
    durationMs,
    steps.reduce((sum, step) => sum + (step.durationMs ?? 0), 0),
  );
}
