import { z } from "zod";
import { isObject } from "../rpc/message.ts";
import { type KeyPath, nearest, type Problem, suggest } from "./error.ts";
import { configSchema, type Settings } from "./schema.ts";
import { mapValues } from "./source.ts";

type Shape = z.core.JSONSchema.JSONSchema;

const CONFIG_SHAPE = z.toJSONSchema(configSchema, { io: "input", unrepresentable: "any" });

const KINDS: Record<string, string> = {
  array: "a list, such as [a, b]",
  boolean: "true or false",
  int: "a whole number",
  number: "a number",
  object: "a section of keys and values",
  record: "a section of keys and values",
  string: "text",
};

/** Checks data against the schema, and says what is wrong in words that never repeat a value. */
export function validate(data: unknown, problems: Problem[]): Settings | undefined {
  const result = configSchema.safeParse(conform(data, CONFIG_SHAPE), { error: explain });
  for (const issue of (result.error?.issues ?? []).flatMap(inSection)) {
    if (issue.code !== "unrecognized_keys")
      problems.push({ path: issue.path, message: sentence(issue.message) });
    else problems.push(...issue.keys.map((key) => unknownKey(issue.path, key)));
  }
  return result.data;
}

/** Where a key takes a word or a section and was given a section, the faults are those inside it. */
function inSection(issue: z.core.$ZodIssue): z.core.$ZodIssue[] {
  const inner =
    issue.code === "invalid_union" && issue.errors.find((all) => all.some(({ path }) => path.length));
  return inner ? inner.map((each) => ({ ...each, path: [...issue.path, ...each.path] })) : [issue];
}

/** Turns the text that a variable gives into the kind that its key takes, and fills in empty sections. */
function conform(value: unknown, shape: Shape | undefined): unknown {
  if (Array.isArray(value)) return value.map((item, index) => conform(item, shapeOf(shape, index)));
  if (isObject(value)) return mapValues(value, (item, key) => conform(item, shapeOf(shape, key)));
  if (value === null && shape?.type === "object") return {};
  if (value === null && shape?.type === "array") return [];
  if (typeof value !== "string" || value.trim() === "") return value;
  if (shape?.type === "boolean") return z.stringbool().safeParse(value.trim()).data ?? value;
  return shape?.type === "integer" || shape?.type === "number" ? Number(value) : value;
}

function shapeOf(shape: Shape | undefined, step: PropertyKey): Shape | undefined {
  const inner =
    typeof step === "number"
      ? shape?.items
      : (propertiesOf(shape)[String(step)] ?? shape?.additionalProperties);
  return isObject(inner) ? inner : undefined;
}

function unknownKey(section: KeyPath, key: string): Problem {
  const path = [...section, key];
  if (/[:=]/.test(key)) return { path, message: "Write a colon and a space between a key and its value." };
  const shape = section.reduce<Shape | undefined>(shapeOf, CONFIG_SHAPE);
  const known = keysOf(shape);
  const owner = known.find((name) => keysOf(shapeOf(shape, name)).includes(key));
  const fix = owner && !nearest(key, known) ? `It belongs under "${owner}".` : suggest(key, known);
  return { path, message: `Unknown key. ${fix}` };
}

function keysOf(shape: Shape | undefined): string[] {
  return Object.keys(propertiesOf(shape));
}

function propertiesOf(shape: Shape | undefined) {
  return (shape?.anyOf?.find((option) => option.properties) ?? shape)?.properties ?? {};
}

function explain(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.input === undefined) return "This key is required. Add it.";
  if (issue.input === null || issue.input === "") return "This key has no value. Give it one, or remove it.";
  switch (issue.code) {
    case "invalid_type":
      return `Write ${KINDS[issue.expected] ?? issue.expected} here.`;
    case "invalid_union":
      return "This key cannot take such a value. If it is text that starts with { or [, put it in quotes.";
    case "invalid_value":
      return `Not one of this key's values. ${suggest(String(issue.input), issue.values.map(String))}`;
    case "invalid_format":
      return issue.format === "url" ? "Write a whole URL, such as https://example.com." : undefined;
    case "invalid_key":
      return issue.issues[0]?.message;
    case "too_small":
      return issue.origin === "number" ? `Write ${issue.minimum} or more.` : undefined;
    case "too_big":
      return issue.origin === "number" ? `Write ${issue.maximum} or less.` : undefined;
    default:
      return undefined;
  }
}

function sentence(message: string): string {
  return message.charAt(0).toUpperCase() + message.slice(1).replace(/(?<![.?*])$/, ".");
}
