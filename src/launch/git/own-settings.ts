import { homedir } from "node:os";
import path from "node:path";
import { absolute } from "../../config/resolve.ts";
import { locate } from "../../files/real-path.ts";
import type { Trust } from "../../files/trust.ts";
import { holdsCredential } from "../tools.ts";
import { type Entry, formatEntries, literalPattern, readEntries } from "./config-file.ts";

/** Git's own limit. */
const MAX_DEPTH = 10;

/** A lone user's global git settings, in a form that a worker can read. */
export interface OwnSettings {
  /** With each unconditional include in its place. */
  entries: Entry[];
  /** The same, and also those that apply only on a condition. */
  all: Entry[];
  /** The text of each copy that `entries` includes on a condition, by its path. */
  copies: Map<string, string>;
}

/** People keep tokens in included files, so a worker gets copies in `folder`, with those left out. */
export async function readOwnSettings(files: string[], folder: string, trust: Trust): Promise<OwnSettings> {
  const all: Entry[] = [];
  const copies = new Map<string, string>();

  async function read(file: string, depth: number): Promise<Entry[]> {
    const place = locate(file);
    if (!place || depth > MAX_DEPTH) return [];
    // An agent could have this one name any other file, so only git in the sandbox reads it.
    if (!trust.isFixed(place)) return [["include.path", file]];
    const entries: Entry[] = [];
    for (const [key, value] of await readEntries(file)) {
      if (!/^include(if\..+)?\.path$/.test(key)) {
        if (depth > 0 && holdsCredential(key, value)) continue;
        entries.push([key, value]);
        all.push([key, value]);
        continue;
      }
      const included = await read(absolute(value, path.dirname(file)), depth + 1);
      entries.push(...(key === "include.path" ? included : [copyOf(included, anchored(key, file))]));
    }
    return entries;
  }

  function copyOf(entries: Entry[], key: string): Entry {
    const copy = path.join(folder, `included-${copies.size}`);
    copies.set(copy, formatEntries(entries));
    return [key, copy];
  }

  const entries: Entry[] = [];
  for (const file of files) entries.push(...(await read(file, 0)));
  return { entries, all, copies };
}

/** Where git looks for a lone user's `config`, `ignore` and `attributes`. */
export function ownGitFolder(): string {
  return path.join(process.env.XDG_CONFIG_HOME || path.join(homedir(), ".config"), "git");
}

/** The condition `gitdir:./` starts at the folder of the file that it stands in. */
function anchored(key: string, file: string): string {
  const folder = literalPattern(path.dirname(locate(file)?.path ?? file));
  return key.replace(/^(includeif\.gitdir(?:\/i)?:)\.\//, (_, condition) => `${condition}${folder}/`);
}
