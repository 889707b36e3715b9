import type { ChangedFile, Changes, CheckoutProgress, Diff } from "../../client/checkouts.ts";
import { oneLine } from "../terminal.ts";

const STEPS = {
  fetch: "Fetching",
  clone: "Cloning",
  pull: "Pulling the image for",
  setup: "Setting up",
  start: "Starting",
};

/** A line for each file, with its letter as `git status` gives it. */
export function fileLines(files: ChangedFile[]): string[] {
  return files.map(({ status, path, oldPath, additions, deletions }) => {
    const counts = additions === null ? "binary" : `+${additions} -${deletions}`;
    return oneLine(`${status[0]?.toUpperCase()} ${oldPath ? `${oldPath} → ` : ""}${path} ${counts}`);
  });
}

export function changeCount({ files, hidden, truncated }: Diff): string {
  const count = `${truncated ? "Over " : ""}${files.length} ${files.length === 1 ? "file" : "files"} changed`;
  return hidden > 0 ? `${count}, and ${hidden} sensitive left out` : count;
}

/** Why a push would be refused, unless that is plain from an empty diff. */
export function refusalLines({ refusal }: Partial<Changes>): string[] {
  return refusal && refusal.code !== "nothing_to_push" ? [oneLine(`✗ ${refusal.message}`)] : [];
}

/** What a review needs besides the files. One turn's changes have none of it. */
export function reviewLines(changes: Partial<Changes>): string[] {
  const { commits = [], verify, pushed, pullRequest, tree, refusal } = changes;
  const age = (of: { tree: string }) => (of.tree === tree ? "" : ", but the files have changed since");
  return [
    ...commits.map(({ id, subject, author }) => oneLine(`${id.slice(0, 12)} ${subject} (${author})`)),
    ...(verify
      ? [`verify ${verify.exitCode === 0 ? "passed" : `failed with ${verify.exitCode}`}${age(verify)}`]
      : []),
    ...(pushed ? [oneLine(`Pushed to ${pushed.branch}${age(pushed)}`)] : []),
    ...(pullRequest ? [oneLine(`Pull request, ${pullRequest.state}: ${pullRequest.url}`)] : []),
    ...refusalLines({ refusal }),
    ...(tree && (!refusal || refusal.code === "work_left_out")
      ? [`To push these files and no others: --tree ${tree}`]
      : []),
  ];
}

export function progressLine({ step, repository, text }: CheckoutProgress): string {
  return oneLine(`${STEPS[step]} ${repository || "the session"}${text ? `: ${text}` : "…"}`);
}
