import { type Edits, listsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Reasons } from "./stage.ts";

/** Sets `path` and `commit` for each line of stdin. A path is given as printf(1) escapes, since it may hold anything. */
const FOR_EACH = `enter; while read -r commit escaped; do path=$(printf "$escaped/"); path=\${path%/}`;

/** Prints a word for each repository: `gone`, `dirty`, `same`, `moved` and the commit it is at, or `behind`. */
const INSPECT = `
  is_dirty() (
    [ -e "./$1/.git" ] || { [ -n "$(ls -A "./$1")" ]; exit; }
    folder=$(git_of "$1" rev-parse --absolute-git-dir) || exit 0
    git_of "$1" diff-index --cached --quiet --ignore-submodules=none HEAD -- || exit 0
    [ -z "$(git_of "$1" ls-files --others --exclude-standard)" ] || exit 0
    cd "./$1"
    export GIT_WORK_TREE="$PWD" GIT_ALTERNATE_OBJECT_DIRECTORIES="$folder/objects"
    copy_index "$folder"
    git update-index -q --ignore-submodules --refresh || exit 0
    git diff-files --quiet --ignore-submodules=dirty || exit 0
    git -c core.quotePath=false ls-files --stage | sed -n 's/^160000 [^\t]*\t//p' |
      { while read -r inner; do if is_dirty "$inner"; then exit 0; fi; done; exit 1; }
  ) 2> /dev/null < /dev/null
  ${FOR_EACH}
    at=$(git_of "$path" rev-parse --quiet --verify HEAD 2> /dev/null || :)
    if [ -h "./$path" ] || [ ! -d "./$path" ]; then echo gone
    elif is_dirty "$path"; then echo dirty
    elif [ -z "$at" ] || [ "$at" = "$commit" ]; then echo same
    elif [ -n "$1" ] && [ -n "$(git log -1 -m --format=%H --find-object=$at $1 \${2:+^$2} -- "$path")" ]; then echo behind
    else echo moved $at
    fi
  done`;

/** Prints `local` for a commit that its repository has made or been given, and that none of its remotes has. */
const FIND_LOCAL = `${FOR_EACH}
    if [ -n "$(git_of "$path" rev-list -1 $commit --not --remotes 2> /dev/null)" ]; then echo local; else echo -; fi
  done`;

const LISTED = `git config -z --blob $1:.gitmodules --get-regexp '^submodule[.].*[.]path$' 2> /dev/null || :`;

interface Repositories {
  /** The checkout's. */
  head: string | null;
  /** The commit that the index names at each path. */
  submodules: Map<string, string>;
  /** Those that the index does not know. */
  nested: string[];
  madeBySetup: Set<string>;
}

/**
 * What `git add --all` would do about the repositories inside the checkout, and the work in them that it would miss.
 * A submodule that was not updated after a merge keeps the merged commit, where git would take the merge's change back.
 */
export async function inspectRepositories(
  workTree: WorkTree,
  { head, submodules, nested, madeBySetup }: Repositories,
): Promise<{ edits: Edits; leftOut: Reasons }> {
  const edits: Edits = new Map();
  const leftOut: Reasons = new Map();
  const asked = [...submodules];
  for (const folder of nested) {
    if (madeBySetup.has(folder)) asked.push([folder, "-"]);
    else leftOut.set(folder, "nested_repository");
  }
  const answers = await ask(workTree, INSPECT, asked, [head ?? "", workTree.record.commit ?? ""]);
  for (const [index, [folder]] of asked.entries()) {
    const [state, commit] = answers[index]?.split(" ") ?? [];
    const isSubmodule = submodules.has(folder);
    if (state === "dirty") leftOut.set(folder, isSubmodule ? "submodule" : "nested_repository");
    else if (state === "gone" && isSubmodule) edits.set(folder, undefined);
    else if (state === "moved" && isSubmodule) edits.set(folder, `160000 ${commit}`);
  }
  return { edits, leftOut };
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

async function ask(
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
