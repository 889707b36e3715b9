import type { CommandResult } from "../../client/checkouts.ts";
import type { RunResult } from "../../client/runs.ts";
import { LineCounts } from "../checkout/line-counts.tsx";
import { Code } from "../content/code.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { duration } from "../parts/duration.ts";
import { Figures } from "../parts/figures.tsx";
import { Notice } from "../parts/notice.tsx";
import { plural } from "../parts/plural.ts";
import { sessionLink } from "../shell/route.ts";
import { costOf } from "../usage/amounts.ts";

const FILES_LISTED = 8;

/** What sets one agent's result beside another's. */
export function Outcome(result: RunResult) {
  const { sessionId = "", outcome, durationMs, usage, changes, verify, pushed } = result;
  const files = changes?.files ?? [];
  return (
    <div className="outcome">
      <Figures
        of={{
          Verify: verify ? <Verified {...verify} /> : "–",
          Changes: changes ? (
            <a href={sessionLink(sessionId, "changes")}>{plural(files.length, "file")}</a>
          ) : (
            "–"
          ),
          Time: duration(durationMs),
          Cost: usage ? costOf(usage) : "–",
        }}
      />
      {outcome === "incomplete" && <Notice error={changes?.refusal} />}
      {pushed && (
        <p>
          Pushed to <code>{pushed.branch}</code>
        </p>
      )}
      {files.slice(0, FILES_LISTED).map((file) => (
        <p key={file.path} className="row">
          <span className="grow path">{file.path}</span> <LineCounts files={[file]} />
        </p>
      ))}
      {files.length > FILES_LISTED && <small>and {files.length - FILES_LISTED} more</small>}
      {verify?.output && (
        <Fold className="aside" summary={`Output of verify, which exited with ${verify.exitCode}`}>
          <Code text={verify.output.trimEnd()} />
        </Fold>
      )}
    </div>
  );
}

function Verified({ exitCode }: CommandResult) {
  return exitCode === 0 ? <span className="good">passed</span> : <span className="bad">failed</span>;
}
