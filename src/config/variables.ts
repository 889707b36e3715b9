import type { KeyPath, Problem } from "./error.ts";
import { isSection, mapValues } from "./section.ts";

// `$${`, a whole reference, or a `${` that starts neither.
const REFERENCE = /\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\})?/g;

/**
 * Fills in `${NAME}` and `${NAME:-fallback}`. It works on parsed values, so that what a variable holds
 * is never read as YAML.
 */
export function substitute(
  value: unknown,
  env: NodeJS.ProcessEnv,
  problems: Problem[],
  path: KeyPath,
): unknown {
  const inner = (item: unknown, step: PropertyKey) => substitute(item, env, problems, [...path, step]);
  if (Array.isArray(value)) return value.map(inner);
  if (isSection(value)) return mapValues(value, inner);
  if (typeof value !== "string") return value;

  return value.replace(REFERENCE, (reference, name?: string, fallback?: string) => {
    if (reference === "$${") return "${";
    const found = name && (fallback === undefined ? env[name] : env[name] || fallback);
    if (typeof found === "string") return found;
    const message = name
      ? `The variable ${name} is not set. Set it, or write \${${name}:-fallback}.`
      : `Write \${NAME} or \${NAME:-fallback}, or $\${ for those two characters themselves.`;
    problems.push({ path, message });
    return reference;
  });
}
