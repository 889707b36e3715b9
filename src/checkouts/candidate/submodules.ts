import { type Edits, listsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Reasons } from "./stage.ts";

/** Sets `path` and `commit` for each line of stdin. A path is given as printf(1) escapes, since it may hold anything. */
export const FOR_EACH = `enter; while read -r commit escaped; do path=$(printf "$escaped/"); path=\${path%/}`;

/**
 * Prints for each repository a checksum of what is uncommitted in it, or `-` for nothing. Then `gone` or `same`,
 * or else `moved` and the commit it is at. It is `behind` instead if a published commit has moved it on from there.
 */
const INSPECT = `
  START=$1 PUBLISHED=$2
  uncommitted_in() (
    [ -e "./$1/.git" ] || { find "./$1" -mindepth 1 -printf '%p %s %T@\\n' 2>&1; exit 0; }
    folder=$(git_of "$1" rev-parse --absolute-git-dir) || { echo spoiled; exit; }
    git_of "$1" diff-index --cached --ignore-submodules=none HEAD -- || echo spoiled
    cd "./$1"
    export GIT_WORK_TREE="$PWD" GIT_ALTERNATE_OBJECT_DIRECTORIES="$folder/objects"
    copy_index "$folder"
    git update-index -q --ignore-submodules --refresh || echo spoiled
    { git_of . ls-files -z --others --exclude-standard; git diff-files -z --name-only --ignore-submodules=dirty; } |
      xargs -0 -r stat -c '%n %s %y' -- 2>&1 || echo missing
    git -c core.quotePath=false ls-files --stage | sed -n 's/^160000 [^\t]*\t//p' |
      while read -r inner; do [ ! -d "./$inner" ] || uncommitted_in "$inner"; done
  ) 2> /dev/null < /dev/null
  is_behind() {
    for each in $PUBLISHED; do git rev-parse --quiet --verify "$each:$path" || :; done | grep -qx $commit &&
      [ -n "$(git log -1 -m --format=%H --find-object=$at $PUBLISHED \${START:+^$START} -- "$path")" ]
  }
  ${FOR_EACH}
    if [ -h "./$path" ] || [ ! -d "./$path" ]; then echo - gone; continue; fi
    uncommitted_in "$path" > "$TMPDIR/uncommitted" || echo spoiled >> "$TMPDIR/uncommitted"
    sum=$([ -s "$TMPDIR/uncommitted" ] && sha256sum < "$TMPDIR/uncommitted" | cut -c -32 || echo -)
    at=$(git_of "$path" rev-parse --quiet --verify HEAD 2> /dev/null || :)
    if [ -z "$at" ] || [ "$at" = "$commit" ]; then echo $sum same
    elif is_behind; then echo $sum behind $at
    else echo $sum moved $at
    fi
  done`;

/** Prints `local` for a commit that its repository has made or been given, and that none of its remotes has. */
const FIND_LOCAL = `${FOR_EACH}
    if [ -n "$(git_of "$path" rev-list -1 $commit --not --remotes 2> /dev/null)" ]; then echo local; else echo -; fi
  done`;

const LISTED = `git config -z --blob $1:.gitmodules --get-regexp '^submodule[.].*[.]path$' 2> /dev/null || :`;

/** A checksum of what `setup` or `verify` left uncommitted in each inner repository. While it holds, that is not work. */
export type Leftovers = [folder: string, checksum: string][];

interface Repositories {
  published: string[];
  pushedLinks: string[];
  /** The commit that the index names at each path. */
  submodules: Map<string, string>;
  /** Those that the index does not know. */
  nested: string[];
  madeBySetup: Set<string>;
  leftovers: Map<string, string>;
}

/**
 * What `git add --all` would do about the repositories inside the checkout, and the work in them that it would miss.
 * A submodule that a colleague has moved on keeps that commit, also if it was not updated and git would move it back.
 */
export async function inspectRepositories(
  workTree: WorkTree,
  { published, pushedLinks, submodules, nested, madeBySetup, leftovers }: Repositories,
): Promise<{ edits: Edits; leftOut: Reasons }> {
  const edits: Edits = new Map();
  const leftOut: Reasons = new Map();
  const asked = [...submodules];
  for (const folder of nested) {
    if (madeBySetup.has(folder)) asked.push([folder, "-"]);
    else leftOut.set(folder, "nested_repository");
  }
  const answers = await ask(workTree, INSPECT, asked, [workTree.record.commit ?? "", published.join(" ")]);
  for (const [index, [folder, inIndex]] of asked.entries()) {
    const [checksum, state, commit] = answers[index]?.split(" ") ?? [];
    const isSubmodule = submodules.has(folder);
    const isMoved = state === "moved" || (state === "behind" && pushedLinks.includes(inIndex));
    if (checksum !== "-" && checksum !== leftovers.get(folder))
      leftOut.set(folder, isSubmodule ? "submodule" : "nested_repository");
    else if (state === "gone" && isSubmodule) edits.set(folder, undefined);
    else if (isMoved && isSubmodule) edits.set(folder, `160000 ${commit}`);
  }
  return { edits, leftOut };
}

export async function leftoversIn(workTree: WorkTree, folders: string[]): Promise<Leftovers> {
  const answers = await ask(
    workTree,
    INSPECT,
    folders.map((folder) => [folder, "-"]),
  );
  return folders.map((folder, index) => [folder, answers[index]?.split(" ")[0] ?? "-"]);
}

/** For each gitlink, why nobody could follow it once it is pushed with these files, if that is so. */
export async function brokenLinks(
  workTree: WorkTree,
  files: string,
  links: [path: string, commit: string][],
) {
  if (links.length === 0) return [];
  const [settings = []] = listsIn(await workTree.run(LISTED, { args: [files] }));
  const listed = new Set(settings.map((setting) => setting.slice(setting.indexOf("\n") + 1)));
  const answers = await ask(workTree, FIND_LOCAL, links);
  return links.map(([folder], index) => {
    if (!listed.has(folder)) return "nested_repository" as const;
    return answers[index] === "local" ? ("submodule" as const) : undefined;
  });
}

/** Runs a script that starts with `FOR_EACH`, and gives the line that it prints for each path and commit. */
export async function ask(
  workTree: WorkTree,
  script: string,
  asked: [string, string][],
  args?: string[],
): Promise<string[]> {
  if (asked.length === 0) return [];
  const escaped = (folder: string) =>
    folder.replace(/\W/g, (char) => `\\${char.charCodeAt(0).toString(8).padStart(3, "0")}`);
  const input = asked.map(([folder, commit]) => `${commit} ${escaped(folder)}\n`).join("");
  return (await workTree.line(script, { args, input })).split("\n");
}
