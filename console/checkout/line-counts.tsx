import type { ChangedFile } from "../../client/checkouts.ts";

/** Nothing if no line has changed, as in a binary file or one that was only renamed. */
export function LineCounts({ files }: { files: ChangedFile[] }) {
  const total = (key: "additions" | "deletions") => files.reduce((sum, file) => sum + (file[key] ?? 0), 0);
  if (total("additions") + total("deletions") === 0) return null;
  return (
    <span className="counts">
      <span className="good">+{total("additions")}</span> <span className="bad">−{total("deletions")}</span>
    </span>
  );
}
