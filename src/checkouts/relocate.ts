import { existsSync } from "node:fs";
import type { WorkTree } from "./work-tree.ts";

/** The paths of two checkouts, and of their homes, differ only in the session's id. A file that cannot be written is left. */
const RELOCATE = `
  enter
  export LC_ALL=C
  old=/$1 swap="s,/$1,/$2,g" home=$3
  {
    git_of . ls-files -z --others --ignored --exclude-standard | sed -z 's,^,./,'
    for folder in ./.git/hooks "$home"; do [ ! -d "$folder" ] || printf '%s\\0' "$folder"; done
  } > "$TMPDIR/places"
  # Git lists another repository as one folder, which find enters.
  naming_old='find "$@" -name .git -prune -o -type l -lname "*$0*" -print -o -type f -exec grep -IlF "$0" {} +'
  xargs -0 -r sh -c "$naming_old" "$old" < "$TMPDIR/places" > "$TMPDIR/files" || :
  # A build must not take the file for new, nor a cache of bytecode for unchanged.
  rewrite() {
    sed "$swap" < "$1" > "$TMPDIR/text" && touch -r "$1" "$TMPDIR/text" && cat "$TMPDIR/text" > "$1" &&
      touch -r "$TMPDIR/text" -d '+1 second' "$1"
  }
  while IFS= read -r file; do
    if [ -L "$file" ]; then ln -sfn "$(readlink "$file" | sed "$swap")" "$file"; else rewrite "$file"; fi || :
  done < "$TMPDIR/files"`;

/**
 * What `setup` installs often names its own place, as a Python venv does, and a fork cannot see its source. So the copy's
 * links and text files get its own paths, in the home and among the ignored files, which no review or push includes.
 */
export async function relocate(copy: WorkTree, source: WorkTree): Promise<void> {
  const homes = [copy.home].filter(existsSync);
  const args = [source.record.sessionId, copy.record.sessionId, ...homes];
  await copy.run(RELOCATE, { args, write: homes, isSlow: true });
}
