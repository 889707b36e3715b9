import { stat } from "node:fs/promises";
import { onHost, outputOf } from "../../environments/run.ts";
import { findSystemProgram } from "../../files/programs.ts";

/** One setting, such as `user.name`. Git gives its section and name in lower case. */
export type Entry = [key: string, value: string];

/** Starting git for each worker would take longer than all the rest of a launch. */
const parsed = new Map<string, { version: string; entries: Entry[] }>();

/** The settings in one file, with its includes not followed. None if git is missing, or cannot read it. */
export async function readEntries(file: string): Promise<Entry[]> {
  const git = findSystemProgram("git");
  const stats = await stat(file).catch(() => undefined);
  if (!git || !stats?.isFile()) return [];
  const version = `${stats.ino} ${stats.ctimeMs} ${stats.size}`;
  const known = parsed.get(file);
  if (known?.version === version) return known.entries;

  // In no repository and with no home, so that git reads nothing else.
  const command = [git, "config", "--file", file, "--null", "--list"];
  const stdout = await outputOf(onHost(command), 10_000).catch(() => undefined);
  if (stdout === undefined) return [];
  const entries = parseEntries(stdout);
  parsed.set(file, { version, entries });
  return entries;
}

/** What `git config --null --list` prints. */
export function parseEntries(listing: string): Entry[] {
  return listing.split("\0").slice(0, -1).map(entryOf);
}

function entryOf(record: string): Entry {
  const [key = "", ...lines] = record.split("\n");
  return [key, lines.length > 0 ? lines.join("\n") : "true"];
}

export function formatEntries(entries: Entry[]): string {
  return entries.map(formatEntry).join("");
}

function formatEntry([key, value]: Entry): string {
  const [section, ...parts] = key.split(".");
  const name = parts.pop();
  const subsection = parts.length > 0 ? ` ${quote(parts.join("."))}` : "";
  return `[${section}${subsection}]\n\t${name} = ${quote(value)}\n`;
}

export function quote(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}

/** A pattern that matches only this path, in git's ignore files, attributes and conditions. */
export function literalPattern(file: string): string {
  return file.replace(/[\\*?[ ]/g, "\\$&");
}

/** As in git, the last of several values counts. */
export function lastValue(entries: Entry[], key: string): string | undefined {
  return entries.findLast(([name]) => name === key)?.[1];
}
