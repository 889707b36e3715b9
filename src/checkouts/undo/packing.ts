import { existsSync } from "node:fs";
import { onHost, outputOf } from "../../environments/run.ts";
import { findSystemProgram } from "../../files/programs.ts";
import type { WorkTree } from "../work-tree.ts";

const WORTH_PACKING = 2 ** 20;

/**
 * Each version of a file is first stored whole. Once a megabyte of those has gathered, and a quarter of what is
 * packed, all go into one pack, which holds only how they differ. No ref names a checkpoint, so nothing is pruned.
 */
const PACK = `
  cd "$GIT_OBJECT_DIRECTORY"
  all=$(du -sk . | cut -f 1)
  packed=$(du -k pack/*.pack 2> /dev/null | sort -n | tail -n 1 | cut -f 1)
  new=$((all - \${packed:=0}))
  [ $new -gt ${WORTH_PACKING / 1024} ] && [ $new -gt $((packed / 4)) ] || exit 0
  unset GIT_ALTERNATE_OBJECT_DIRECTORIES
  old=$(echo pack/*.idx)
  git cat-file --batch-all-objects --batch-check='%(objectname)' > "$TMPDIR/objects"
  name=$(git -c core.bigFileThreshold=512m pack-objects -q --threads=1 --window-memory=256m --delta-base-offset pack/pack < "$TMPDIR/objects")
  for index in $old; do [ $index = pack/pack-$name.idx ] || rm -f $index \${index%idx}*; done
  git prune-packed
  echo packed`;

/** `bytes` is the size of the checkpoints' objects. True if they were packed. */
export async function packIfDue(workTree: WorkTree, bytes: number): Promise<boolean> {
  return bytes > WORTH_PACKING && (await workTree.line(PACK, { isSlow: true })) === "packed";
}

/** Removes the half-written files that git and the gateway's scripts left in these folders before that time. */
export async function sweepHalfWritten(folders: string[], before: number): Promise<void> {
  const present = folders.filter(existsSync);
  if (present.length === 0) return;
  const isHalfWritten = ["(", "-name", "tmp_*", "-o", "-name", ".tmp-*", "-o", "-name", "index.*", ")"];
  // A branch may have any name.
  const notBranches = ["!", "-path", "*.git/refs/*"];
  const isOld = ["!", "-newerct", new Date(before).toISOString()];
  const find = findSystemProgram("find") ?? "/usr/bin/find";
  await outputOf(
    onHost([find, ...present, "-type", "f", ...isHalfWritten, ...notBranches, ...isOld, "-delete"]),
  );
}
