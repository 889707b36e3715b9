import {
  type Differences,
  differences,
  type Edits,
  type Entry,
  edited,
  idOf,
  inputOf,
  isFile,
  isGitlink,
  listsIn,
  modeOf,
  paced,
} from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { History } from "./history.ts";
import { type LfsFile, lfsFileOf, writePointer } from "./lfs.ts";
import type { Reasons, Staged } from "./stage.ts";
import { brokenLinks } from "./submodules.ts";

/** An empty value would look like the end of a list. */
const NO_EMPTY_VALUE = "sed -z 's/^$/unspecified/'";

/** Prints each path's filter: under the rules of the tree `$1`, and then under those of `$2`. */
const FILTERS = `
  cat > "$TMPDIR/paths"
  for tree; do git read-tree $tree; git check-attr -z --cached --stdin filter < "$TMPDIR/paths" | ${NO_EMPTY_VALUE}; end_list; done`;

/**
 * Prints the files that have both of a conflict's outer markers in the tree `$2`, and then those that had them in `$1`.
 * As in git, a file that must hold such lines gives its markers another size, by the attribute conflict-marker-size.
 */
const MARKERS = `
  # A file that was moved has gained nothing. Finding those is slow, so it comes second.
  for renames in --no-renames --find-renames; do
    git diff-tree -r -z --name-only --diff-filter=d $renames -G'^<<<<<<< ' $1 $2 > "$TMPDIR/paths"
    [ -s "$TMPDIR/paths" ] || exit 0
  done
  for tree in $2 $1; do
    git read-tree $tree
    xargs -0 git grep --cached -z -l --all-match -e '^<<<<<<< ' -e '^>>>>>>> ' -- < "$TMPDIR/paths" || :; end_list
  done
  git read-tree $2
  git check-attr -z --cached --stdin conflict-marker-size < "$TMPDIR/paths" | ${NO_EMPTY_VALUE}`;

export interface Screened {
  /** What may be published. */
  files: string;
  /** The same tree with what was taken out put back, so that it matches the files on the disk. */
  onDisk: string;
  leftOut: Reasons;
  /** The checkout's unpublished commits hold something that may not be, so they go as one commit of `files`. */
  mustSquash: boolean;
  /** What the LFS server needs. */
  lfs: LfsFile[];
  /** The commits to which submodules are moved. */
  links: string[];
  /** The files with new conflict markers. */
  conflicts: string[];
}

/** Takes out of the staged files what must not be published, and gives large files to LFS. `published` is a tree. */
export async function screen(
  workTree: WorkTree,
  staged: Staged,
  published: string,
  { written }: History,
): Promise<Screened> {
  const [changed] = await differences(workTree, [published, staged.tree]);
  const versions: Version[] = [
    ...[...changed].map(([file, { to }]) => ({ file, entry: to, isFinal: true })),
    ...written.map(([file, entry]) => ({ file, entry, isFinal: false })),
  ];
  const [filters, conflicts, links] = await Promise.all([
    filtersOf(workTree, versions, staged.tree, published),
    newMarkers(workTree, changed, published, staged.tree),
    linksOf(workTree, versions, staged.tree),
  ]);
  const isSensitive = workTree.sensitiveMatcher();
  const leftOut = new Map(staged.leftOut);
  const [pointers, resets]: [Edits, Edits] = [new Map(), new Map()];
  const lfs = new Map<string, LfsFile>();
  const inCommits: LfsFile[] = [];
  let mustSquash = false;

  for await (const version of paced(versions)) {
    const { file, entry, isFinal } = version;
    const filter = filters.published.get(file) ?? "";
    // A project's own filter may encrypt. Without it, the file would be published as it is on the disk.
    const needsFilter = isFinal && staged.added.has(file) && filter !== "lfs" && staged.filters.has(filter);
    const reason = isSensitive(file) ? "sensitive" : needsFilter ? "filter" : links.get(version);
    if (reason && isFinal) {
      leftOut.set(file, reason);
      resets.set(file, changed.get(file)?.from);
    } else if (reason) mustSquash = true;
    else if (isFile(entry) && filters.staged.get(file) === "lfs") {
      const object = await lfsFileOf(workTree, idOf(entry));
      if (object.size === 0) continue;
      if (!isFinal) inCommits.push(object);
      else {
        const pointer = object.content ? `${modeOf(entry)} ${await writePointer(workTree, object)}` : entry;
        if (pointer !== entry) pointers.set(file, pointer);
        if (pointer !== changed.get(file)?.from) lfs.set(object.oid, object);
      }
    }
  }
  mustSquash ||= inCommits.some(({ content }) => content);
  const onDisk = await edited(workTree, staged.tree, pointers);
  return {
    files: await edited(workTree, onDisk, resets),
    onDisk,
    leftOut,
    mustSquash,
    lfs: [...lfs.values(), ...(mustSquash ? [] : inCommits.filter(({ oid }) => !lfs.has(oid)))],
    links: [...links].flatMap(([{ entry }, reason]) => (entry && !reason ? [idOf(entry)] : [])),
    conflicts,
  };
}

/** A file as the push would have it in the end, or as one of the commits on the way has it. */
interface Version {
  file: string;
  entry: Entry;
  isFinal: boolean;
}

async function filtersOf(workTree: WorkTree, versions: Version[], staged: string, published: string) {
  const files = new Set(versions.filter(({ entry }) => isFile(entry)).map(({ file }) => file));
  const output =
    files.size > 0 && (await workTree.run(FILTERS, { args: [staged, published], input: inputOf(files) }));
  const [now = [], then = []] = output ? listsIn(output) : [];
  return { staged: attributesIn(now), published: attributesIn(then) };
}

async function newMarkers(
  workTree: WorkTree,
  changed: Differences,
  from: string,
  to: string,
): Promise<string[]> {
  if (changed.size === 0) return [];
  const [now = [], then, sizes = []] = listsIn(await workTree.run(MARKERS, { args: [from, to] }));
  const [hadThem, sizeOf] = [new Set(then), attributesIn(sizes)];
  return now.filter((file) => !hadThem.has(file) && !sizeOf.has(file));
}

async function linksOf(workTree: WorkTree, versions: Version[], files: string) {
  const links = versions.filter(({ entry }) => isGitlink(entry));
  const reasons = await brokenLinks(
    workTree,
    files,
    links.map(({ file, entry = "" }) => [file, idOf(entry)]),
  );
  return new Map(links.map((version, index) => [version, reasons[index]]));
}

/** From the output of `git check-attr -z`, the paths that have a value. */
function attributesIn(list: string[]): Map<string, string> {
  const values = new Map<string, string>();
  for (let index = 0; index < list.length; index += 3)
    if (list[index + 2] !== "unspecified") values.set(list[index] ?? "", list[index + 2] ?? "");
  return values;
}
