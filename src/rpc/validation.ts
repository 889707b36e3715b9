import type { z } from "zod";
import { clip } from "../audit.ts";

const MAX_FAULTS = 3;
const KINDS: Record<string, string> = {
  string: "text",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  object: "an object",
  record: "an object",
};
const UNITS: Record<string, string> = { string: "character", array: "item" };

/** Parses what a client has sent, or says in sentences what to correct. A schema's own message ends such a sentence. */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  sent: unknown,
): { value: z.output<Schema> } | { faults: string } {
  const parsed = schema.safeParse(sent, { error: fixFor });
  if (parsed.success) return { value: parsed.data };
  const issues = parsed.error.issues.slice(0, MAX_FAULTS);
  const sentences = issues.map(
    ({ path, message }) => `Correct ${placeOf(path)}: ${message.replace(/\.$/, "")}.`,
  );
  return { faults: sentences.join(" ") };
}

/** Such as `"type" of item 2 of "prompt"`. */
function placeOf(path: PropertyKey[]): string {
  const steps = path.map((key) => (typeof key === "number" ? `item ${key + 1}` : quoted(String(key))));
  return steps.reverse().join(" of ") || "the request";
}

function fixFor(issue: z.core.$ZodRawIssue): string {
  if (issue.input === undefined) return "it is missing";
  switch (issue.code) {
    case "invalid_type":
      return `write ${KINDS[issue.expected] ?? issue.expected}`;
    case "invalid_value":
      return `write one of ${issue.values.join(", ")}`;
    case "unrecognized_keys":
      return `leave out ${issue.keys.slice(0, MAX_FAULTS).map(quoted).join(", ")}, which the gateway does not know`;
    case "too_small":
      return `write ${issue.inclusive === false ? "more than" : "at least"} ${amountOf(issue.minimum, issue.origin)}`;
    case "too_big":
      return `write ${issue.inclusive === false ? "less than" : "at most"} ${amountOf(issue.maximum, issue.origin)}`;
    case "invalid_format":
      return issue.format === "url"
        ? "write a whole URL, such as https://example.com"
        : "it is not in the right form";
    default:
      return "it cannot take such a value";
  }
}

function amountOf(count: number | bigint, origin: string): string {
  const unit = UNITS[origin];
  return count.toLocaleString("en") + (unit ? ` ${unit}${count === 1 ? "" : "s"}` : "");
}

function quoted(key: string): string {
  return JSON.stringify(clip(key));
}
