import { z } from "zod";
import { DAY, HOUR, MINUTE } from "../../client/durations.ts";

const MILLISECONDS = { ms: 1, s: 1000, m: MINUTE, h: HOUR, d: DAY };
const BYTES = { B: 1, KB: 2 ** 10, MB: 2 ** 20, GB: 2 ** 30, TB: 2 ** 40 };

/** A whole number. */
export const count = (least: number) => z.number().int().min(least);

/** Text, also where YAML read it as a number or a boolean. */
export const text = z.union([z.string(), z.number(), z.boolean()]).transform(String);

/** Text without the white space around it. */
export const trimmed = text.transform((value) => value.trim());

/** A list of text, which is empty unless it is given. */
export const textList = z.array(text).default([]);

export const httpUrl = z.url({ protocol: /^https?$/ });

/** The source of a regular expression. */
export const regularExpression = z
  .string()
  .refine(compiles, "write a regular expression, as JavaScript has them");

/** `30s` as milliseconds. */
export const duration = quantity(MILLISECONDS, "30s");

export const period = duration.refine((ms) => ms > 0, "Write a time above zero, such as 30s.");

/** `512MB` as bytes. */
export const size = quantity(BYTES, "512MB");

function quantity(units: Record<string, number>, example: string) {
  const factors = new Map(Object.entries(units).map(([unit, factor]) => [unit.toLowerCase(), factor]));
  const message = `Write a number and a unit (${Object.keys(units).join(", ")}), such as ${example}.`;
  return text.transform((value, context) => {
    const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)\s*([a-z]+)$/.exec(value.trim().toLowerCase()) ?? [];
    const factor = factors.get(unit);
    if (factor !== undefined) return Math.round(Number(amount) * factor);
    context.addIssue({ code: "custom", message });
    return z.NEVER;
  });
}

function compiles(source: string): boolean {
  try {
    return Boolean(new RegExp(source));
  } catch {
    return false;
  }
}
