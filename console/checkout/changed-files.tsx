import type { StructuredPatch } from "diff";
import { numbered } from "../../client/chat/diff.ts";
import type { ChangedFile } from "../../client/checkouts.ts";
import { type Scope, usePatch } from "../api/checkouts.ts";
import { DiffLines } from "../content/diff.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { Notice } from "../parts/notice.tsx";
import { useMore } from "../parts/use-more.tsx";
import { Working } from "../parts/working.tsx";
import { FileSummary } from "./file-summary.tsx";
import { type Commenting, commentsOn } from "./line-comment.tsx";

const FILES_AT_ONCE = 200;
const OPEN_AT_FIRST = 20;

interface Props {
  id: string;
  scope: Scope;
  files: ChangedFile[];
  /** Absent for one who may only read. */
  commenting?: Commenting;
}

/** One patch serves all the files. Where that is too large, each is fetched when it is opened. */
export function ChangedFiles({ id, scope, files, commenting }: Props) {
  const { data: whole } = usePatch(id, scope);
  const { shown, more } = useMore(files, FILES_AT_ONCE);
  return (
    <>
      {shown.map((file, index) => (
        <Fold
          key={file.path}
          className="card changed"
          summary={<FileSummary {...file} />}
          startsOpen={whole !== null && index < OPEN_AT_FIRST && file.status !== "deleted"}
        >
          {file.additions === null ? (
            <p className="muted">This file is binary.</p>
          ) : (
            <FileChange
              id={id}
              file={file}
              commenting={commenting}
              scope={{ ...scope, path: whole === null ? file.path : undefined }}
            />
          )}
        </Fold>
      ))}
      {more}
    </>
  );
}

function FileChange({ id, file, scope, commenting }: Omit<Props, "files"> & { file: ChangedFile }) {
  const { data, error, refetch } = usePatch(id, scope);
  if (data === undefined)
    return error ? <Notice error={error} retry={refetch} /> : <Working>Loading…</Working>;
  if (data === null) return <p className="muted">This change is too large to show. The patch has it.</p>;
  const patches = data.filter((patch) => isFor(file, patch));
  if (patches.length === 0) return <p className="muted">This file is still changing. Refresh to see it.</p>;
  const hunks = patches.flatMap((patch) => patch.hunks.map(numbered));
  const { oldMode, newMode } = patches[0] ?? {};
  return (
    <>
      {oldMode && newMode && (
        <p className="muted">
          Its mode has changed from {oldMode} to {newMode}.
        </p>
      )}
      {hunks.length === 0 ? (
        <p className="muted">No line has changed.</p>
      ) : (
        <div className="diff">
          <DiffLines
            path={file.path}
            hunks={hunks}
            comments={commenting && commentsOn(commenting, file.path, scope.turn)}
          />
        </div>
      )}
    </>
  );
}

function isFor({ path }: ChangedFile, { oldFileName, newFileName }: StructuredPatch): boolean {
  return newFileName === `b/${path}` || (newFileName === "/dev/null" && oldFileName === `a/${path}`);
}
