import { setImmediate as letOthersRun } from "node:timers/promises";
import type { WorkTree } from "./work-tree.ts";

/* Git's trees, as data. A path is its bytes read as Latin-1, which keeps a name that is not UTF-8 whole. */

const ITEMS_AT_ONCE = 200;

/** What a tree has at one path: a mode and an object's id, such as `100644 e69de2…`. Undefined if it has nothing. */
export type Entry = string | undefined;

/** What some paths are to hold. */
export type Edits = Map<string, Entry>;

export type Differences = Map<string, { from: Entry; to: Entry }>;

export const idOf = (entry: string) => entry.slice(7);
export const modeOf = (entry: string) => entry.slice(0, 6);
export const isFile = (entry: Entry): entry is string => entry?.startsWith("100") ?? false;
/** It names a commit of another repository. */
export const isGitlink = (entry: Entry): entry is string => entry?.startsWith("160000") ?? false;

export const bytesOf = (text: string) => Buffer.from(text, "latin1");
/** A path as people read it. */
export const shown = (file: string) => bytesOf(file).toString();
/** For a git command's `-z --stdin`. */
export const inputOf = (items: Iterable<string>) => bytesOf([...items].map((item) => `${item}\0`).join(""));

export function pathOnDisk({ folder }: WorkTree, file: string): Buffer {
  return Buffer.concat([Buffer.from(`${folder}/`), bytesOf(file)]);
}

/** The folders that a path lies in, the outermost first. */
export function foldersOf(file: string): string[] {
  return [...file.matchAll(/\//g)].map(({ index }) => file.slice(0, index));
}

/** Tells whether a path is one of these, or lies in one. */
export function within(paths: Iterable<string>): (file: string) => boolean {
  const set = new Set(paths);
  return (file) => set.size > 0 && [...foldersOf(file), file].some((each) => set.has(each));
}

/** Goes through a list that may be long, and lets other users' work run meanwhile. */
export async function* paced<T>(items: Iterable<T>): AsyncGenerator<T> {
  let seen = 0;
  for (const item of items) {
    if (++seen % ITEMS_AT_ONCE === 0) await letOthersRun();
    yield item;
  }
}

/** Splits a script's output, in which a NUL ends each item and `end_list` ends each list. */
export function listsIn(output: Buffer): string[][] {
  const lists: string[][] = [[]];
  for (const item of output.toString("latin1").split("\0").slice(0, -1)) {
    if (item === "") lists.push([]);
    else lists.at(-1)?.push(item);
  }
  return lists;
}

/** A list in which each item is followed by its value. */
export function* pairsIn(list: string[]): Generator<[string, string]> {
  for (let index = 0; index < list.length; index += 2) yield [list[index] ?? "", list[index + 1] ?? ""];
}

export function entryOf(mode = "", id = ""): Entry {
  return Number(mode) === 0 ? undefined : `${mode} ${id}`;
}

type Pairs = (readonly [from: string, to: string])[];

/** How the two trees of each pair differ. */
export async function differences<const Given extends Pairs>(
  workTree: WorkTree,
  ...pairs: Given
): Promise<{ [Index in keyof Given]: Differences }> {
  const script = `while read -r from to; do [ $from = $to ] || git diff-tree -r -z --ignore-submodules=none $from $to; end_list; done`;
  const input = pairs.map((pair) => `${pair.join(" ")}\n`).join("");
  const lists = pairs.some(([from, to]) => from !== to) ? listsIn(await workTree.run(script, { input })) : [];
  const found = pairs.map((): Differences => new Map());
  for (const [index, list] of lists.entries()) {
    for await (const [record, file] of paced(pairsIn(list))) {
      const [fromMode, toMode, fromId, toId] = record.slice(1).split(" ");
      found[index]?.set(file, { from: entryOf(fromMode, fromId), to: entryOf(toMode, toId) });
    }
  }
  return found as { [Index in keyof Given]: Differences };
}

/** For `git update-index -z --index-info`. Removals come first, to make room for a file in a folder's place. */
export function indexInfoOf(workTree: WorkTree, edits: Edits): string[] {
  const nothing = `0 ${"0".repeat(workTree.record.tree.length)}`;
  const lines = [...edits].map(([file, entry]) => `${entry ?? nothing}\t${file}`);
  return [...lines.filter((line) => line[0] === "0"), ...lines.filter((line) => line[0] !== "0")];
}

/** Gives the id of the edited tree. */
export async function edited(workTree: WorkTree, start: string, edits: Edits): Promise<string> {
  if (edits.size === 0) return start;
  const script = "git read-tree $1; git update-index -z --index-info; git write-tree";
  return workTree.line(script, { args: [start], input: inputOf(indexInfoOf(workTree, edits)) });
}

/** Whether the gateway still has these objects. After a restore of the database alone, it does not. */
export async function hasObjects(workTree: WorkTree, ids: string[]): Promise<boolean> {
  return (await workTree.line("missing_from git", { input: `${ids.join("\n")}\n` })) === "";
}
