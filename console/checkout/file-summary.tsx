import type { ChangedFile } from "../../client/checkouts.ts";
import { LineCounts } from "./line-counts.tsx";

/** One changed file, in a row. */
export function FileSummary(file: ChangedFile) {
  return (
    <>
      <span className="grow path">
        {file.oldPath && <span className="muted">{file.oldPath} → </span>}
        {file.path}
      </span>
      {file.status !== "modified" && <span className="badge">{file.status}</span>}
      {file.additions === null && <span className="badge">binary</span>}
      <LineCounts files={[file]} />
    </>
  );
}
