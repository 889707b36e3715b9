import { parse } from "unbash";
import { findSystemProgram } from "../launch/locate.ts";

/** How a `setup` or `verify` is run: under its `#!` line, or else so that it fails at its first failing line or pipe. */
export function scriptOf(command: string): { interpreter: string[]; text: string } {
  const text = command.replaceAll("\r\n", "\n").trimStart();
  // As Linux reads the line: a program, and at most one argument.
  const [, program, argument] = /^#![ \t]*(\S+)[ \t]*(.*?)[ \t]*$/m.exec(text.split("\n", 1)[0] ?? "") ?? [];
  if (program) return { interpreter: argument ? [program, argument] : [program], text };
  return {
    interpreter: [findSystemProgram("bash") ?? "/bin/sh", "-e", "-o", "pipefail"],
    text: withLinesChecked(text),
  };
}

/**
 * `-e` lets a line such as `cd web && npm test` pass when its first command fails, so each of those gets a check.
 * `|| exit` would not do, since it turns `-e` off within the line.
 */
function withLinesChecked(text: string): string {
  const { commands, errors } = parse(text);
  const endsLine = (at: number) => /^[ \t]*;?[ \t]*(#.*)?(\n|$)/.test(text.slice(at));
  const lists = commands.filter(({ command, background }) => command.type === "AndOr" && !background);
  const ends = errors?.length ? [] : lists.map(({ command }) => command.end).filter(endsLine);
  return ends.reduceRight((checked, at) => `${checked.slice(0, at)}; (exit $?)${checked.slice(at)}`, text);
}
