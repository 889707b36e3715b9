import { z } from "zod";

const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const BYTES = { B: 1, KB: 2 ** 10, MB: 2 ** 20, GB: 2 ** 30, TB: 2 ** 40 };

/** `30s` as milliseconds. */
export const duration = quantity(MILLISECONDS, "30s");

/** `512MB` as bytes. */
export const size = quantity(BYTES, "512MB");

/** A whole number, also as the text that `${NAME}` gives. */
export const count = (least: number) => z.coerce.number().int().min(least);

/** Text, also where YAML read it as a number or a boolean. */
export const text = z.union([z.string(), z.number(), z.boolean()]).transform(String);

function quantity(units: Record<string, number>, example: string) {
  return text.transform((value, context) => {
    const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)\s*([a-z]+)$/i.exec(value) ?? [];
    const factor = units[unit];
    if (factor !== undefined) return Math.round(Number(amount) * factor);
    context.addIssue({ code: "custom", message: `write a number and a unit, such as ${example}` });
    return z.NEVER;
  });
}
