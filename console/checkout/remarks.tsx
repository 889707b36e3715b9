import { CircleCheck, CircleX, CloudUpload, Redo2, Undo2 } from "lucide-react";
import { type CommandResult, describeClash } from "../../client/checkouts.ts";
import type { Part } from "../../client/index.ts";
import { Output } from "../content/output.tsx";
import { Fold } from "../parts/controls/fold.tsx";

export type Undone = Extract<Part, { type: "undone" }>;

export function UndoneRemark({ turn, redo, clashes = [] }: Undone) {
  return (
    <div>
      <p className="remark">
        {redo ? <Redo2 /> : <Undo2 />}
        {redo ? "The undo was taken back" : `The files were put back as they were before turn ${turn}`}
      </p>
      {clashes.map((path) => (
        <p key={path} className="remark clash">
          {describeClash(path)}
        </p>
      ))}
    </div>
  );
}

export function PushedRemark({
  branch,
  commit,
  isStale,
}: {
  branch: string;
  commit: string;
  isStale?: boolean;
}) {
  return (
    <p className="remark" role="status">
      <CloudUpload className={isStale ? "" : "good"} />
      <span>
        Pushed <code title={commit}>{commit.slice(0, 8)}</code> to <code>{branch}</code>
        {isStale && <Stale />}
      </span>
    </p>
  );
}

export function VerifiedRemark({ exitCode, output, isStale }: CommandResult & { isStale?: boolean }) {
  const [Icon, tone] = exitCode === 0 ? [CircleCheck, "good"] : [CircleX, "bad"];
  const summary = (
    <>
      <Icon className={isStale ? "" : tone} />
      <span>
        {exitCode === 0 ? "Verify passed" : `Verify failed with status ${exitCode}`}
        {isStale && <Stale />}
      </span>
    </>
  );
  return (
    <Fold className="aside verified" summary={summary}>
      <Output text={output.trimEnd() || "It printed nothing."} />
    </Fold>
  );
}

function Stale() {
  return <span className="warn">, but the files have changed since</span>;
}
