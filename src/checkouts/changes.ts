import { PassThrough, type Readable } from "node:stream";
import type { ChangedFile, Diff } from "../../client/checkouts.ts";
import { differences, type Edits, edited, paced } from "./trees.ts";
import type { WorkTree } from "./work-tree.ts";

export const MAX_LISTED = 10_000;
const STATUSES: Record<string, ChangedFile["status"]> = { A: "added", D: "deleted", R: "renamed" };
const DIFF = "git diff-tree -r --find-renames --ignore-submodules=none";

export async function listChanges(workTree: WorkTree, from: string, to: string): Promise<Diff> {
  const { visible, hidden } = await withoutSensitive(workTree, from, to);
  return { ...(await listFiles(workTree, from, visible)), hidden };
}

/** What `git apply` takes. It is streamed, since one file can be larger than memory. */
export async function patchOf(
  workTree: WorkTree,
  from: string,
  to: string,
  path?: string,
): Promise<Readable> {
  const { visible } = await withoutSensitive(workTree, from, to);
  const output = new PassThrough();
  const file =
    path === undefined
      ? undefined
      : (await listFiles(workTree, from, visible)).files.find((each) => each.path === path);
  if (path !== undefined && !file) return output.end();
  const args = [from, visible, "--", ...(file ? [file.path, file.oldPath ?? file.path] : [])];
  workTree.run(`${DIFF} --patch --binary "$@"`, { args, output, isSlow: true }).then(
    () => output.end(),
    (error: Error) => output.destroy(error),
  );
  return output;
}

/** `visible` is the tree `to`, with each sensitive file as `from` has it. */
export async function withoutSensitive(workTree: WorkTree, from: string, to: string) {
  const isSensitive = workTree.sensitiveMatcher();
  const [changed] = await differences(workTree, [from, to]);
  const resets: Edits = new Map();
  for await (const [file, entry] of paced(changed)) if (isSensitive(file)) resets.set(file, entry.from);
  return { visible: await edited(workTree, to, resets), hidden: resets.size };
}

async function listFiles(workTree: WorkTree, from: string, to: string): Promise<Omit<Diff, "hidden">> {
  const output =
    from === to ? "" : String(await workTree.run(`${DIFF} -z --raw --numstat "$@"`, { args: [from, to] }));
  // Each file has a line of status and then, in the same order, one of counts.
  const record = /:[^\0]* (?:R\d+\0([^\0]*)|(\w))\0([^\0]*)\0|(\d+|-)\t(\d+|-)\t(?:\0[^\0]*\0)?[^\0]*\0/gy;
  const files: ChangedFile[] = [];
  let counted = 0;
  for await (const [, oldPath, letter = "R", file, added, deleted] of paced(output.matchAll(record))) {
    if (file === undefined)
      Object.assign(files[counted++] ?? {}, { additions: lines(added), deletions: lines(deleted) });
    else if (files.length < MAX_LISTED) {
      const status = STATUSES[letter] ?? "modified";
      files.push({ path: file, status, ...(oldPath && { oldPath }), additions: null, deletions: null });
    }
  }
  return { files, ...(counted > files.length && { truncated: true }) };
}

const lines = (count: string | undefined) => (count === "-" ? null : Number(count));
