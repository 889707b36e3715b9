import path from "node:path";
import { createContext, Script } from "node:vm";
import { type Command, forEachChild, parse, type SyntaxNode, type Word } from "unbash";

/** A command line, as rules see it. */
export interface CommandLine {
  /** Each simple command in it, at any depth. */
  parts: CommandPart[];
  /** Only literal words, joined by `;`, `&&` or `||`. A wildcard can allow nothing else. */
  plain: boolean;
  /** It may run something that `parts` does not show: it is malformed, too big or slow to read, or computes a program. */
  opaque: boolean;
}

export interface CommandPart {
  /** Its words with uniform quoting. An allow rule must match this. */
  text: string;
  /** What it may come down to, such as `rm x` for `sudo /bin/rm "x"`. Other rules match any of these. */
  readings: string[];
}

type Reading = CommandLine & { parsed: number };

const MAX_LENGTH = 64 * 1024;
/** Many kinds of line make the parser slow, and every session waits for it. */
const DEADLINE_MS = 10;
const WARM_UP = `a=b c "$(d <<E\n$f\nE\n)" 'g' *.h > i | j && for k in l; do m; done`;
const MAX_PARTS = 500;
/** Of the syntax tree, where a substitution or a loop takes about five levels. */
const MAX_DEPTH = 40;
/** Characters, summed over nested scripts, since each is parsed anew. */
const MAX_PARSED = 3 * MAX_LENGTH;
const MAX_WRAPPER_WORDS = 16;

const SHELL = /^(?:\/bin\/|\/usr\/bin\/)?(?:ba|da|z)?sh$/;
const SCRIPT_FLAG = /^-[a-z]{0,8}c[a-z]{0,8}$/;
const WRAPPERS = new Set(
  "builtin busybox command doas env exec find nice nohup setsid stdbuf sudo time timeout xargs".split(" "),
);
const LITERAL = new Set(["Word", "Literal", "SingleQuoted", "DoubleQuoted"]);
const PLAIN = new Set([...LITERAL, "Glob", "Script", "Statement", "AndOr", "Command"]);

let runner: { script: Script; context: { work?: () => void } } | undefined;

/** One request reads its line several times. */
let last: { source: string; line: CommandLine } | undefined;

export function readCommand(source: string): CommandLine {
  if (source.length > MAX_LENGTH)
    return { parts: [{ text: source, readings: [] }], plain: false, opaque: true };
  // The parser's first run is slow, being compiled, and must not count against a deadline.
  if (!last) readInTime(WARM_UP);
  if (last?.source !== source) last = { source, line: readInTime(source) };
  return last.line;
}

/** A pause of the whole process can use up one attempt, so there are two. */
function readInTime(source: string, attempts = 2): CommandLine {
  const line: Reading = { parts: [], plain: true, opaque: false, parsed: 0 };
  const read = () => readScript(source, line, 0);
  if (isSmall(source)) read();
  else if (!finishesWithin(DEADLINE_MS, read)) {
    if (attempts > 1) return readInTime(source, attempts - 1);
    line.opaque = true;
  }
  if (line.parts.length === 0) line.parts.push({ text: source, readings: [] });
  if (line.opaque) line.plain = false;
  return line;
}

/** Such a line is never slow and needs no deadline, so the machine's load cannot decide an everyday command. */
function isSmall(source: string): boolean {
  return source.length <= 300 && source.split(/[({[`]/).length <= 5;
}

/** An argument list as the line that a shell would need for it. */
export function joinWords(words: readonly string[]): string {
  return words.map(quote).join(" ");
}

/** The script of `sh -c SCRIPT`, which is how agents often hand a line over. Any other line stays as it is. */
export function unwrapShell(words: readonly string[]): string {
  const [program = "", flag = "", script, ...rest] = words;
  const wraps = SHELL.test(program) && /^-l?c$/.test(flag) && script !== undefined && rest.length === 0;
  return wraps ? script : joinWords(words);
}

function readScript(source: string, line: Reading, depth: number): void {
  try {
    if (line.parsed > MAX_PARSED) line.opaque = true;
    else readNode(parse(source), line, depth);
  } catch (error) {
    // Some nesting overflows the parser's stack.
    if (!(error instanceof RangeError)) throw error;
    line.opaque = true;
  }
}

function readNode(node: SyntaxNode, line: Reading, depth: number): void {
  if (node.type === "Script") line.parsed += node.end - node.pos;
  if (depth > MAX_DEPTH || line.parsed > MAX_PARSED || line.parts.length >= MAX_PARTS) {
    line.opaque = true;
    return;
  }
  if (!PLAIN.has(node.type) || (node.type === "Statement" && node.background)) line.plain = false;
  if (node.type === "Script" && node.errors?.length) line.opaque = true;
  if (node.type === "Command" && node.name) readSimpleCommand(node, node.name, line, depth);
  forEachChild(node, (child) => readNode(child, line, depth + 1));
}

function readSimpleCommand(command: Command, name: Word, line: Reading, depth: number): void {
  const nodes = [name, ...command.args];
  const words = nodes.map((node) => (node.type === "Word" ? node.value : node.text));

  // Which of a wrapper's words is the program depends on its flags, so each may be.
  const starts = WRAPPERS.has(path.basename(name.value)) ? Math.min(words.length, MAX_WRAPPER_WORDS) : 1;
  const isComputed = (node: SyntaxNode & { text: string }) => /[$`]/.test(node.text) && !isLiteral(node);
  if (!isLiteral(name) || nodes.slice(1, starts).some(isComputed)) line.opaque = true;
  const text = nodes.map(spell).join(" ");
  const readings = new Set([text]);
  let script: string | undefined;
  for (let start = 0; start < starts; start++) {
    const [program = "", ...args] = words.slice(start);
    readings.add([program, ...args].join(" ")).add([path.basename(program), ...args].join(" "));
    script ??= scriptOf(path.basename(program), args);
  }
  line.parts.push({ text, readings: [...readings] });
  // An agent may report a whole line as one quoted word.
  if (words.length === 1 && /\s/.test(name.value)) script ??= name.value;
  if (script === undefined) return;
  if (nodes.some(isComputed)) line.opaque = true;
  readScript(script, line, depth + 1);
}

function scriptOf(program: string, args: string[]): string | undefined {
  if (program === "eval") return args.join(" ");
  const flag = SHELL.test(program) ? args.findIndex((arg) => SCRIPT_FLAG.test(arg)) : -1;
  return flag < 0 ? undefined : args.slice(flag + 1).find((arg) => !arg.startsWith("-"));
}

function spell(node: Command["args"][number]): string {
  return node.type === "Word" && isLiteral(node) && !node.text.startsWith("~")
    ? quote(node.value)
    : node.text;
}

function isLiteral(node: SyntaxNode): boolean {
  let literal = LITERAL.has(node.type);
  if (literal) {
    forEachChild(node, (child) => {
      literal &&= isLiteral(child);
    });
  }
  return literal;
}

function quote(word: string): string {
  return /^[\p{L}\p{N}_@%+=:,./-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Runs synchronous work, and stops it wherever it is when the time is up. Only `vm` can do that. */
function finishesWithin(milliseconds: number, work: () => void): boolean {
  runner ??= { script: new Script("work()"), context: createContext() };
  let finished = false;
  runner.context.work = () => {
    work();
    finished = true;
  };
  try {
    runner.script.runInContext(runner.context, { timeout: milliseconds });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
  }
  return finished;
}
