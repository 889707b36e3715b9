import { isDeepStrictEqual } from "node:util";
import {
  type Differences,
  differences,
  type Edits,
  edited,
  idOf,
  isFile,
  isGitlink,
  modeOf,
  paced,
  within,
} from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, skippedBy } from "./checkpoint.ts";
import type { GitState } from "./git-state.ts";
import { ignoredBy } from "./ignored.ts";
import { blockedEdits } from "./obstacles.ts";
import { takeBackSubmodules } from "./submodules.ts";

/** The checkout before and after something that is to be taken back, such as a turn. */
export interface Interval {
  before: Checkpoint;
  after: Checkpoint;
  /** The gateway itself made this change, so a file that it added is surely new, and is removed even if it is ignored. */
  isWhole?: true;
}

export interface TakenBack {
  target: Checkpoint;
  /** The paths that stay as they are, and `HEAD` if someone else's commits leave the branch. */
  clashes: string[];
  /** Files that came into sight in an interval, were out of sight before it, and stay. */
  spared: string[];
}

interface Plan {
  edits: Edits;
  /** The edited paths that hold a file now. */
  present: Set<string>;
  clashes: Set<string>;
  spared: string[];
}

/** Prints, for each line of three blobs, the first with the change from the second to the third, or `-` for a conflict. */
const MERGE = `
  cd "$TMPDIR"
  while read -r now after before; do
    git cat-file blob $now > now; git cat-file blob $after > after; git cat-file blob $before > before
    if git merge-file -q now after before 2> /dev/null; then git hash-object -w --stdin < now; else echo -; fi
  done`;

/**
 * Works out what the checkout would be without these intervals, the newest first. What was changed outside them stays.
 * It changes nothing. `pushed` are the commits to which the gateway itself has moved HEAD.
 */
export async function takeBack(
  workTree: WorkTree,
  now: Checkpoint,
  intervals: Interval[],
  pushed = new Set<string | null>(),
): Promise<TakenBack> {
  const plan: Plan = { edits: new Map(), present: new Set(), clashes: new Set(), spared: [] };
  const { edits, present, clashes } = plan;
  let { git } = now;
  const folders = new Set(now.folders);
  let dropsCommits = false;
  for (const interval of intervals) {
    await takeBackFiles(workTree, now, interval, plan);
    const kept = new Set(interval.after.folders);
    for (const folder of interval.before.folders ?? []) if (!kept.has(folder)) folders.add(folder);
    const isOthers = Boolean(git && git.head !== interval.after.git?.head && !pushed.has(git.head));
    const earlier = takeBackGit(git, interval, isOthers);
    dropsCommits ||= isOthers && earlier?.head !== git?.head && earlier?.head !== interval.after.git?.head;
    git = earlier;
  }
  for (const file of await blockedEdits(workTree, now, edits, present)) {
    edits.delete(file);
    clashes.add(file);
  }
  const { submodules, clashes: stuck } = await takeBackSubmodules(workTree, now, intervals);
  const target = {
    files: await edited(workTree, now.files, edits),
    skipped: now.skipped,
    folders: [...folders],
    submodules,
    git,
  };
  const wasSkipped = within(skippedBy(intervals.at(-1)?.before ?? now));
  const spared = plan.spared.filter((file) => !wasSkipped(file) && !edits.has(file));
  return { target, spared, clashes: [...[...clashes, ...stuck].sort(), ...(dropsCommits ? ["HEAD"] : [])] };
}

/** What the checkout would be with these edits, less those that something on the disk is in the way of. */
export async function withEdits(
  workTree: WorkTree,
  now: Checkpoint,
  edits: Edits,
  submodules?: Checkpoint["submodules"],
): Promise<TakenBack> {
  const wanted = { files: await edited(workTree, now.files, edits), submodules };
  return takeBack(workTree, now, [{ before: wanted, after: now, isWhole: true }]);
}

/** The trees of files at both ends of each interval. */
export function treesOf(intervals: Interval[]): string[] {
  return intervals.flatMap(({ before, after }) => [before.files, after.files]);
}

async function takeBackFiles(
  workTree: WorkTree,
  now: Checkpoint,
  interval: Interval,
  { edits, present, clashes, spared }: Plan,
) {
  const { before, after } = interval;
  const [made, since] = await differences(workTree, [before.files, after.files], [after.files, now.files]);
  const wasThere = interval.isWhole ? () => false : await outOfSight(workTree, interval, made);
  const toMerge: { file: string; entries: [now: string, after: string, before: string] }[] = [];
  for await (const [file, { from, to }] of paced(made)) {
    if (clashes.has(file) || isGitlink(from) || isGitlink(to)) continue;
    if (from === undefined && wasThere(file)) {
      spared.push(file);
      continue;
    }
    const onDisk = since.has(file) ? since.get(file)?.to : to;
    if (onDisk !== undefined) present.add(file);
    const current = edits.has(file) ? edits.get(file) : onDisk;
    if (current === from) continue;
    if (current === to) edits.set(file, from);
    else if (isFile(current) && isFile(to) && isFile(from))
      toMerge.push({ file, entries: [current, to, from] });
    else clashes.add(file);
  }
  if (toMerge.length === 0) return;
  const input = toMerge.map(({ entries }) => `${entries.map(idOf).join(" ")}\n`).join("");
  const merged = (await workTree.line(MERGE, { input })).split("\n");
  for (const [index, { file, entries }] of toMerge.entries()) {
    const [current, to, from] = entries.map(modeOf);
    if (merged[index] === "-") clashes.add(file);
    else edits.set(file, `${current === to ? from : current} ${merged[index]}`);
  }
}

/**
 * Tells the files that look new, but are not the interval's to answer for: they may have been there all along, where the
 * first checkpoint did not look, or they are ignored at its end.
 */
async function outOfSight(workTree: WorkTree, { before, after }: Interval, made: Differences) {
  const added = [...made].filter(([, { from }]) => from === undefined).map(([file]) => file);
  const ignored = await Promise.all([before, after].map((edge) => ignoredBy(workTree, edge, added)));
  return within([...skippedBy(before), ...ignored.flat()]);
}

/** `isOthers`: a person has moved HEAD since the interval. */
function takeBackGit(
  current: GitState | undefined,
  interval: Interval,
  isOthers: boolean,
): GitState | undefined {
  const [before, after] = [interval.before.git, interval.after.git];
  if (!before || isDeepStrictEqual(before, after)) return current;
  if (!current || !after) return before;
  const changed = (...keys: (keyof GitState)[]) => keys.some((key) => before[key] !== after[key]);
  const refs = { ...current.refs };
  for (const ref of Object.keys({ ...before.refs, ...after.refs })) {
    if (refs[ref] !== after.refs[ref]) continue;
    if (before.refs[ref]) refs[ref] = before.refs[ref];
    else delete refs[ref];
  }
  // HEAD, the index and an open merge only make sense together.
  const moves = changed("head", "branch", "operation") || (changed("staged", "sparse") && !isOthers);
  const { head, branch, staged, sparse, operation } = moves ? before : current;
  if (branch && head) refs[branch] = head;
  else if (branch) delete refs[branch];
  const { exclude } = current.exclude === after.exclude ? before : current;
  const { stash } = current.stash === after.stash ? before : current;
  return { head, branch, refs, staged, operation, exclude, sparse, stash };
}
