import { type AndOr, type CompoundList, parse, type Statement } from "unbash";
import { findSystemProgram } from "../launch/locate.ts";

const JUMPS = new Set(["break", "continue", "return", "exit"]);
const TESTS = new Set(["[", "[[", "test"]);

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
 * `-e` lets `cd web && npm test` pass when its first command fails, and `! grep TODO` always, so each such line gets a
 * check. `|| exit` would not do, since it turns `-e` off within the line.
 */
function withLinesChecked(text: string): string {
  const { commands, errors } = parse(text);
  if (errors?.length) return text;
  const endsLine = (at: number) => /^[ \t]*;?[ \t]*(#.*)?(\n|$)/.test(text.slice(at));
  const ends = uncheckedEnds(commands, false).filter(endsLine);
  return ends.reduceRight((checked, at) => `${checked.slice(0, at)}; (exit $?)${checked.slice(at)}`, text);
}

/** Where the statements end whose failure `-e` would miss, in order. */
function uncheckedEnds(statements: readonly Statement[], isInBlock: boolean): number[] {
  return statements.flatMap(({ command, background }) => {
    const isNegated = command.type === "Pipeline" && command.prefixes.some(({ type }) => type === "Negation");
    const isUnchecked = command.type === "AndOr" ? !isCondition(command, isInBlock) : isNegated;
    return [
      ...uncheckedEnds(statementsIn(command), true),
      ...(isUnchecked && !background ? [command.end] : []),
    ];
  });
}

/** A short way to write `if`, as in `pg_isready && break`, or in a loop's `[ -f $each ] && . $each`. */
function isCondition({ commands }: AndOr, isInBlock: boolean): boolean {
  const names = commands.map((each) => {
    if (each.type === "TestCommand") return "[[";
    return each.type === "Command" ? (each.name?.text ?? "") : "";
  });
  const isGuard = TESTS.has(names[0] ?? "") && !TESTS.has(names.at(-1) ?? "");
  return JUMPS.has(names.at(-1) ?? "") || (isInBlock && isGuard);
}

/** Those of the blocks in a command, such as a loop's body. */
function statementsIn(node: Statement["command"] | CompoundList | undefined): readonly Statement[] {
  if (!node) return [];
  if (node.type === "CompoundList") return node.commands;
  if (node.type === "AndOr" || node.type === "Pipeline") return node.commands.flatMap(statementsIn);
  if (node.type === "Redirected") return statementsIn(node.command);
  if (node.type === "Case") return node.items.flatMap(({ body }) => body.commands);
  if (node.type === "If")
    return [node.then, ...node.elif.map(({ then }) => then), node.else].flatMap(statementsIn);
  return "body" in node && typeof node.body !== "string" ? statementsIn(node.body) : [];
}
