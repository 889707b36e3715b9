import path from "node:path";
import { findProgram } from "../files/programs.ts";
import { locate } from "../files/real-path.ts";
import { readSmallFile } from "../files/small-file.ts";
import type { TaskSpec } from "./task.ts";

/** In a repository's `env.PATH`, the PATH that the task would have without that. A backend reads it as the image's. */
export const BASE_PATH = "$PATH";

/** The one PATH of a task's `setup`, agent and `verify`. */
export function searchPathOf(task: TaskSpec, base: string, home: string): string {
  const installed = task.home ? [path.join(task.home, ".local/bin"), path.join(task.home, "bin")] : [];
  const listed = (task.env.PATH ?? BASE_PATH)
    .split(path.delimiter)
    .map((entry) => (entry === BASE_PATH ? base : entry.replace(/^(~|\$HOME)(?=\/|$)/, () => home)));
  return [...installed, ...listed].join(path.delimiter);
}

/**
 * The words that must go before an agent's script. By itself, `#!/usr/bin/env node` would take the project's Node,
 * which may be too old for it.
 */
export function interpreterFor(program: string, agentPath: string): string[] {
  const start = readSmallFile(locate(program)?.path ?? program, 256, { mayCut: true })?.toString() ?? "";
  const [, line = ""] = /^#![ \t]*\S*\/env[ \t]+(?:-S[ \t]*)?([^\r\n"'\\$]+)\r?\n/.exec(start) ?? [];
  const [name = "", ...flags] = line.trim().split(/[ \t]+/);
  const found = name && findProgram(name, agentPath);
  return found ? [found, ...flags] : [];
}
