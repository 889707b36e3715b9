import { rm } from "node:fs/promises";
import path from "node:path";
import type { Repository } from "../../config/repository-schema.ts";
import { SEAL_FOLDER } from "../places.ts";
import type { WorkTree } from "../work-tree.ts";

/*
 * A warm checkout waits in a workspace, where its user's other sessions can write. Its seal lists each file with the
 * time of its last change, which no program can set back, and is kept where no agent sees it.
 */

/** `used`: what differs may be harmless, and cannot reach a task's changes. */
export type Condition = "intact" | "used" | "changed";

/**
 * Any `git status` may write the index anew, so that one is listed by its entries. A file with several names gets its
 * time in an item of its own, since that also changes when a package manager links it into another checkout.
 */
const LIST = `
  enter
  SEAL=$CHECKPOINTS/${SEAL_FOLDER}
  list() {
    find $1 -path ./.git/index -o -type d -printf 'd %m %p\\0' -o -links 1 -printf '%y %i %s %C@ %p\\0' \\
      -o -printf '%y %i %s %m %T@ %p\\0linked %C@\\0'
    git_of . ls-files -z -v --stage
  }
  not_ignored() {
    list ./.git
    git_of . ls-files -z --cached --others --exclude-standard | sed -z 's,^,./,' > "$TMPDIR/names"
    # A submodule, or another repository, is one name here, and counts with all that it holds.
    xargs -0 -r sh -c 'find "$@" -path "*/.git/index" -o ! -type d -printf "%i %s %C@ %p\\n"' sh < "$TMPDIR/names" 2>&1 || :
  }`;

const SEAL = `${LIST}
  mkdir -p "$SEAL"
  list . > "$SEAL/all"
  not_ignored > "$SEAL/not-ignored"`;

const INSPECT = `${LIST}
  list . > "$TMPDIR/all"
  if cmp -s "$TMPDIR/all" "$SEAL/all"; then echo intact; exit; fi
  not_ignored > "$TMPDIR/not-ignored"
  cmp -s "$TMPDIR/not-ignored" "$SEAL/not-ignored" || { echo changed; exit; }
  if [ -n "$1" ]; then
    grep -az '^d ' "$TMPDIR/all" | sort -z > "$TMPDIR/folders"
    grep -az '^d ' "$SEAL/all" | sort -z | comm -z -23 - "$TMPDIR/folders" > "$TMPDIR/gone"
    [ -s "$TMPDIR/gone" ] || echo used
  else
    grep -azv '^linked ' "$TMPDIR/all" > "$TMPDIR/rest"
    ! grep -azv '^linked ' "$SEAL/all" | cmp -s - "$TMPDIR/rest" || echo used
  fi`;

export async function seal(workTree: WorkTree): Promise<void> {
  await workTree.run(SEAL);
}

/** The servers of a repository's `start` may keep logs or data among the ignored files, if they remove no folder. */
export async function inspect(workTree: WorkTree, { start }: Repository): Promise<Condition> {
  const answer = await workTree.line(INSPECT, { args: [start === undefined ? "" : "has start"] });
  return answer === "intact" || answer === "used" ? answer : "changed";
}

export function unseal({ checkpoints }: WorkTree): Promise<void> {
  return rm(path.join(checkpoints, SEAL_FOLDER), { recursive: true, force: true });
}
