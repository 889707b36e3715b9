import type { Config } from "../config/schema.ts";
import { matchesWildcard } from "../config/wildcard.ts";
import { type CommandLine, readCommand } from "./commands.ts";
import { type PathMatcher, pathMatcher, spellingsOf } from "./globs.ts";
import { FILE_KINDS, type ToolUse } from "./tool-use.ts";

type Action = Config["policy"]["default"];

export type Rule = Config["policy"]["rules"][number] & {
  name: string;
  /** The spellings of its `command`. */
  commands: string[];
  matchesPath?: PathMatcher;
};

export interface Ruling {
  action: Action;
  /** The config key that decided, or the built-in reason. */
  rule: string;
}

const STRICTNESS: Action[] = ["allow", "ask", "deny"];

/** The rules for tool calls. */
export function compileRules(policy: Config["policy"]): Rule[] {
  const rules = policy.rules.map((rule, index) => ({
    ...rule,
    name: `policy.rules[${index}]`,
    commands: rule.command === undefined ? [] : spellingsOf(rule.command),
    matchesPath: rule.path ? pathMatcher([rule.path], { isWide: rule.action !== "allow" }) : undefined,
  }));
  return rules.filter((rule) => rule.host === undefined);
}

/** Each file and each part of a command gets its own first matching rule, and the strictest stands. */
export function applyRules(
  rules: Rule[],
  call: ToolUse,
  resolved: { root: string; files: string[] },
  fallback: Ruling,
): Ruling {
  const line = call.kind === "execute" ? lineOf(call) : undefined;
  const byPart = distinct(rulesByPart(rules, call, line));
  const byFile = distinct(rulesByFile(rules, resolved.root, resolved.files));
  const ruling = byFile
    .flatMap((forFile) => byPart.map((forPart) => forFile.find((rule) => forPart.includes(rule))))
    .map((rule) => (rule ? { action: rule.action, rule: rule.name } : fallback))
    .reduce(stricter);

  // If a call's path or command is unknown, and a rule could have turned on it, a person is asked.
  const guards = rules.filter((rule) => rule.action !== "allow");
  const restsOnPaths =
    call.kind === "read" || (FILE_KINDS.has(call.kind) && guards.some((rule) => rule.path));
  if (restsOnPaths && resolved.files.length === 0) {
    return stricter(ruling, { action: "ask", rule: "unknown path" });
  }
  if (line?.opaque && guards.some((rule) => rule.command !== undefined)) {
    return stricter(ruling, { action: "ask", rule: "unreadable command" });
  }
  return ruling;
}

function lineOf(call: ToolUse): CommandLine {
  const line = readCommand(call.command ?? "");
  return { ...line, plain: line.plain && !call.env?.length, opaque: line.opaque || !call.command };
}

function rulesByFile(rules: Rule[], root: string, files: string[]): Rule[][] {
  if (files.length === 0) return [rules.filter((rule) => !rule.matchesPath)];
  return files.map((file) => rules.filter((rule) => rule.matchesPath?.(root, file) ?? true));
}

function rulesByPart(rules: Rule[], call: ToolUse, line: CommandLine | undefined): Rule[][] {
  if (!line) return [rules.filter((rule) => rule.command === undefined)];
  const whole = call.command ?? "";
  const matchWhole = new Set(
    rules.filter(({ kind, path, command, commands, action }) => {
      // A command may name an allowed file and do anything else besides.
      if (command === undefined) return !(action === "allow" && path && !kind);
      return action === "allow" ? commands.includes(whole) && !call.env?.length : matches(commands, whole);
    }),
  );
  return line.parts.map((part) =>
    rules.filter((rule) => {
      if (matchWhole.has(rule)) return true;
      const texts = rule.action !== "allow" ? part.readings : line.plain ? [part.text] : [];
      return texts.some((text) => matches(rule.commands, text));
    }),
  );
}

/** The added space lets `rm *` match a bare `rm`. */
function matches(patterns: string[], text: string): boolean {
  return patterns.some((pattern) => matchesWildcard(pattern, text) || matchesWildcard(pattern, `${text} `));
}

/** Keeps the cost of many files and many parts from multiplying. */
function distinct(lists: Rule[][]): Rule[][] {
  return [...new Map(lists.map((list) => [list.map((rule) => rule.name).join(), list])).values()];
}

export function stricter<T extends Ruling>(first: T, second: T): T {
  return STRICTNESS.indexOf(first.action) >= STRICTNESS.indexOf(second.action) ? first : second;
}
