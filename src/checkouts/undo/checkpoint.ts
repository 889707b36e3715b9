import { posix } from "node:path";
import { listsIn, pairsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { GIT_STATE, type GitState, gitStateOf } from "./git-state.ts";

const MAX_SKIPPED = 10_000;

/** A checkout at one moment. Its objects are the gateway's own copies. */
export interface Checkpoint {
  /**
   * A tree of exact bytes, with no submodule in it. It has the files that are not ignored, those that git or an earlier
   * checkpoint has, and each `.gitignore` that ignores itself.
   */
  files: string;
  /** What it has no copy of, though no rule ignores it. */
  skipped?: { repositories: string[]; unreadable: string[] };
  /** Folders that must be there though `files` may have nothing in them. Git takes a submodule with no folder for deleted. */
  folders?: string[];
  /** The commit of each submodule that is checked out. */
  submodules?: [folder: string, commit: string][];
  /** Absent if the checkout's `.git` was gone or spoiled. */
  git?: GitState;
  /** Stored format 2 made it, so `files` has what `git add` would have made of the bytes. */
  isConverted?: true;
}

/**
 * Only git's plumbing is used: `git add` would run `git status` in a nested repository, under that one's settings.
 * The index `files.index` is a cache of what each file held. It is copied, changed and renamed back.
 */
const FILES = `
  export GIT_INDEX_FILE="$DRAFT"
  copy_last_checkpoint
  : > "$TMPDIR/began"
  changed() { git diff-files -z --name-only --ignore-submodules=dirty "$@"; }
  list() {
    git ls-files -z --others --exclude-standard --exclude-from="$EXCLUDE" --exclude='!.gitignore' > "$TMPDIR/new" 2> "$TMPDIR/warnings" &
    changed > "$TMPDIR/paths" 2> /dev/null
    wait $!
    [ ! -s "$TMPDIR/new" ] || cat "$TMPDIR/new" >> "$TMPDIR/paths"
  }
  add() { git update-index -z --add --remove --replace --stdin 2>> "$TMPDIR/warnings"; }
  list
  wait $reading_state
  read -r staged < "$TMPDIR/state" || staged=$START_TREE
  # The files of these trees count even where they are ignored.
  for tree in $staged "$@"; do git diff-index --cached --diff-filter=D $tree; done > "$TMPDIR/absent"
  if [ -s "$TMPDIR/absent" ]; then
    sed -n 's/^:\\(1[02][0-7]*\\) 0* \\([0-9a-f]*\\) 0* D/\\1 \\2/p' "$TMPDIR/absent" | git update-index --index-info
    list
  fi
  : > "$TMPDIR/unreadable"
  # Git reads again each file that is as new as the index, as a clone's are, so the index gets the time of this scan.
  if [ ! -s "$TMPDIR/paths" ]; then [ ! -e "$GIT_INDEX_FILE" ] || touch -r "$TMPDIR/began" "$GIT_INDEX_FILE"
  # The first try fails on a file that cannot be read, and on those of a folder that has become a link or a repository.
  elif ! add < "$TMPDIR/paths"; then
    changed --diff-filter=D 2> /dev/null | git update-index -z --force-remove --stdin
    list
    xargs -0 sh -c 'for file; do
      if [ -h "$file" ] || [ -d "$file" ] || { [ -f "$file" ] && [ -r "$file" ]; }
      then printf "%s\\0" "$file"; else printf "%s\\0" "$file" >&3; fi
    done' sh < "$TMPDIR/paths" 3> "$TMPDIR/unreadable" | add || fail "$(cat "$TMPDIR/warnings")"
  fi
  files=$(git write-tree)
  mv -f "$GIT_INDEX_FILE" "$CHECKPOINTS/files.index"`;

/** Prints five lists: the tree of files, git's state, the submodules with their commits, the new paths, and what could not be read. */
const TAKE = `
  trap '[ ! -e "$DRAFT" ] || rm -f "$DRAFT"' EXIT
  [ -e "$GIT_WORK_TREE" ] || { printf '%s\\0\\0' $EMPTY_TREE; exit; }
  enter
  exact_bytes
  EXCLUDE=.git/info/exclude
  [ -f $EXCLUDE ] && [ -r $EXCLUDE ] || EXCLUDE=/dev/null
  ( ${GIT_STATE} ) &
  reading_state=$!
  ${FILES}
  printf '%s\\0' $files; end_list
  [ ! -s "$TMPDIR/state" ] || { cat "$TMPDIR/state"; printf '\\0'; }; end_list
  [ ! -e .gitmodules ] || git ls-tree -r -d -z $staged | sed -zn 's/^160000 [^\\t]*\\t//p' |
    xargs -0 sh -c 'for folder; do
      [ ! -d "$folder" ] || printf "%s\\0" "$folder" "$(git --git-dir="./$folder/.git" rev-parse --quiet --verify HEAD 2> /dev/null || echo -)"
    done' sh
  end_list
  [ -s "$TMPDIR/warnings" ] || [ -s "$TMPDIR/unreadable" ] || exit 0
  cat "$TMPDIR/new"; end_list
  cat "$TMPDIR/unreadable"
  sed -n "s,^warning: could not open directory '\\(.*\\)/'.*,\\1,p; s,^Ignoring path \\(.*[^/]\\)$,\\1,p" "$TMPDIR/warnings" | tr '\\n' '\\0'`;

const EMPTY_FOLDERS = `
  enter
  copy_last_checkpoint
  git ls-files -z --others --directory --exclude-standard 2> /dev/null | sed -z 's,^,./,' |
    xargs -0 -r sh -c 'find "$@" -maxdepth 4 -name .git -prune -o -type d -empty -print0 2> /dev/null || :' sh`;

/** `alsoPathsOf` are trees. Whatever is on the disk at one of their paths is copied, even if it is ignored. */
export async function takeCheckpoint(workTree: WorkTree, alsoPathsOf: string[] = []): Promise<Checkpoint> {
  const env = { EMPTY_TREE: workTree.emptyTree, START_TREE: workTree.record.tree };
  const output = await workTree.run(TAKE, { args: [...new Set(alsoPathsOf)], env });
  const [[files = ""] = [], [state] = [], gitlinks = [], added = [], unreadable = []] = listsIn(output);
  const folders = [...pairsIn(gitlinks)].map(([folder]) => folder);
  const submodules = [...pairsIn(gitlinks)].filter(([, commit]) => commit !== "-");
  // Git lists a nested repository as a folder.
  const repositories = added.filter((file) => file.endsWith("/")).map((folder) => folder.slice(0, -1));
  const count = repositories.length + unreadable.length;
  if (count > MAX_SKIPPED)
    throw workTree.failure(`Over ${MAX_SKIPPED} paths cannot be read, or are repositories of their own.`);
  return {
    files,
    ...(count > 0 && { skipped: { repositories, unreadable } }),
    ...(folders.length > 0 && { folders }),
    ...(submodules.length > 0 && { submodules }),
    ...(state && { git: gitStateOf(state) }),
  };
}

/** Looking for these takes a scan of its own, which a turn's checkpoint is spared. */
export async function withEmptyFolders(workTree: WorkTree, checkpoint: Checkpoint): Promise<Checkpoint> {
  const [empty = []] = listsIn(await workTree.run(EMPTY_FOLDERS));
  return {
    ...checkpoint,
    folders: [
      ...(checkpoint.folders ?? []),
      ...empty.map((folder) => posix.normalize(folder).replace(/\/$/, "")),
    ],
  };
}

/** The folders of its submodules and nested repositories. */
export function repositoriesIn({ folders = [], skipped }: Checkpoint): string[] {
  return [...folders, ...(skipped?.repositories ?? [])];
}

export function skippedBy({ skipped }: Checkpoint): string[] {
  return skipped ? [...skipped.repositories, ...skipped.unreadable] : [];
}
