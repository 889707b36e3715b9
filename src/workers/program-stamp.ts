import { statSync } from "node:fs";
import { isAbsolute } from "node:path";
import { attempt } from "../async/slices.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { findProgram } from "../files/programs.ts";

/** Changes when an agent's program, or a file that its arguments name, is installed, replaced or edited. */
export function programStamp({ command, args, env }: AgentConfig): string {
  const program = findProgram(command, env.PATH ?? process.env.PATH ?? "");
  return [program ?? [], args.filter(isAbsolute)].flat().map(stampOf).join();
}

function stampOf(file: string): string {
  const stats = attempt(() => statSync(file));
  // npm gives every file that it unpacks the same modification time.
  return stats?.isFile() ? [stats.ino, stats.size, stats.mtimeMs, stats.birthtimeMs].join(" ") : "";
}
