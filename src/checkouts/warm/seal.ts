import { rm } from "node:fs/promises";
import path from "node:path";
import { SEAL_FOLDER } from "../places.ts";
import type { WorkTree } from "../work-tree.ts";

/*
 * A warm checkout waits in a workspace, where its user's other sessions can write. Its seal lists each file with the
 * time of its last change, which no program can set back, and is kept where no agent sees it.
 */

/** `used`: only ignored files have changed, and no folder is gone. */
export type Condition = "intact" | "used" | "changed";

/** Any `git status` may write the index anew, so that one is listed by its entries. */
const LIST = `
  enter
  SEAL=$CHECKPOINTS/${SEAL_FOLDER}
  list() { find "$@" -path ./.git/index -o -type d -printf 'd %m %p\\0' -o -printf '%y %i %s %C@ %p\\0'; }
  all() { list .; git_of . ls-files -z -v --stage; }
  not_ignored() {
    list ./.git
    git_of . ls-files -z -v --stage
    git_of . ls-files -z --cached --others --exclude-standard > "$TMPDIR/names"
    xargs -0 -r stat -c '%i %s %z %n' -- < "$TMPDIR/names" 2>&1 || :
  }
  folders_in() { grep -az '^d ' "$1" | sort -z; }`;

const SEAL = `${LIST}
  mkdir -p "$SEAL"
  all > "$SEAL/all"
  [ -z "$1" ] || not_ignored > "$SEAL/not-ignored"`;

const INSPECT = `${LIST}
  all > "$TMPDIR/all"
  if cmp -s "$TMPDIR/all" "$SEAL/all"; then echo intact; exit; fi
  [ -e "$SEAL/not-ignored" ] || { echo changed; exit; }
  not_ignored > "$TMPDIR/not-ignored"
  folders_in "$TMPDIR/all" > "$TMPDIR/folders"
  folders_in "$SEAL/all" | comm -z -23 - "$TMPDIR/folders" > "$TMPDIR/gone"
  if [ ! -s "$TMPDIR/gone" ] && cmp -s "$TMPDIR/not-ignored" "$SEAL/not-ignored"; then echo used; else echo changed; fi`;

/** `allowsUse` is for a repository with a `start`, whose servers may keep logs or data among the ignored files. */
export async function seal(workTree: WorkTree, { allowsUse }: { allowsUse: boolean }): Promise<void> {
  await workTree.run(SEAL, { args: [allowsUse ? "yes" : ""] });
}

export async function inspect(workTree: WorkTree): Promise<Condition> {
  const answer = await workTree.line(INSPECT);
  return answer === "intact" || answer === "used" ? answer : "changed";
}

export function unseal({ checkpoints }: WorkTree): Promise<void> {
  return rm(path.join(checkpoints, SEAL_FOLDER), { recursive: true, force: true });
}
