import { type AndOr, type CompoundList, parse, type Statement } from "unbash";
import { findSystemProgram } from "../files/programs.ts";

const JUMPS = new Set(["break", "continue", "return", "exit"]);
const TESTS = new Set(["[", "test"]);
const END_OF_LINE = /^[ \t]*;?[ \t]*(#.*)?(\n|$)/;

type Node = Statement["command"] | CompoundList | undefined;

/** How a `setup`, `start` or `verify` is run: under its `#!` line, or else so that it fails at its first failing line or pipe. */
export function scriptOf(command: string, isInImage: boolean): { interpreter: string[]; text: string } {
  const text = command.replaceAll("\r\n", "\n").trimStart();
  // As Linux reads the line: a program, and at most one argument.
  const [, program, argument] = /^#![ \t]*(\S+)[ \t]*(.*?)[ \t]*$/m.exec(text.split("\n", 1)[0] ?? "") ?? [];
  if (program) return { interpreter: argument ? [program, argument] : [program], text };
  return {
    interpreter: [isInImage ? "bash" : (findSystemProgram("bash") ?? "/bin/sh"), "-e", "-o", "pipefail"],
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
  const ends = uncheckedEnds(text, commands, false);
  return ends.reduceRight((checked, at) => `${checked.slice(0, at)}; (exit $?)${checked.slice(at)}`, text);
}

/** Where the lines and blocks end whose failure `-e` would miss, in order. */
function uncheckedEnds(text: string, statements: readonly Statement[], isInBlock: boolean): number[] {
  return statements.flatMap((statement) => {
    const { command, background } = statement;
    const isLast =
      (isInBlock && statement === statements.at(-1)) || END_OF_LINE.test(text.slice(command.end));
    const isNegated = command.type === "Pipeline" && command.prefixes.some(({ type }) => type === "Negation");
    const isUnchecked = command.type === "AndOr" ? !isCondition(command, isInBlock) : isNegated;
    const inner = blocksIn(command).flatMap((block) => uncheckedEnds(text, block.commands, true));
    return isLast && isUnchecked && !background ? [...inner, command.end] : inner;
  });
}

/** A short way to write `if`, as in `pg_isready && break`, or in a loop's `[ -f $each ] && . $each`. */
function isCondition({ commands }: AndOr, isInBlock: boolean): boolean {
  const action = commands.at(-1);
  const final = action?.type === "BraceGroup" ? action.body.commands.at(-1)?.command : action;
  return JUMPS.has(nameOf(final)) || (isInBlock && commands.slice(0, -1).every(isTest) && !isTest(action));
}

function isTest(node: Node): boolean {
  return node?.type === "TestCommand" || node?.type === "ArithmeticCommand" || TESTS.has(nameOf(node));
}

function nameOf(node: Node): string {
  return (node?.type === "Command" && node.name?.text) || "";
}

/** Such as a loop's body. */
function blocksIn(node: Node): CompoundList[] {
  if (!node) return [];
  if (node.type === "CompoundList") return [node];
  if (node.type === "AndOr" || node.type === "Pipeline") return node.commands.flatMap(blocksIn);
  if (node.type === "Redirected") return blocksIn(node.command);
  if (node.type === "Case") return node.items.map(({ body }) => body);
  if (node.type === "If")
    return [node.then, ...node.elif.map(({ then }) => then), node.else].flatMap(blocksIn);
  return "body" in node && typeof node.body !== "string" ? blocksIn(node.body) : [];
}
