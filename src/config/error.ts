import { closest, distance } from "fastest-levenshtein";

/** Says what is wrong with a config, one problem a line. It never holds a value that could be a secret. */
export class ConfigError extends Error {
  override name = "ConfigError";
}

export type KeyPath = readonly PropertyKey[];

export interface Problem {
  path: KeyPath;
  /** The cause and the likely fix, as whole sentences. */
  message: string;
}

/** `locate` names where a key was written, such as `gateway.yaml:12`. */
export function errorFor(problems: Problem[], locate: (path: KeyPath) => string | undefined): ConfigError {
  // A key's later problems follow from its first.
  const lines = new Map<string, string>();
  for (const { path, message } of problems) {
    const key = keyName(path);
    if (!lines.has(key)) lines.set(key, [locate(path), key, message].filter(Boolean).join(": "));
  }
  return new ConfigError([...lines.values()].sort(byLine).join("\n"));
}

/** The likely fix for a name that is not among `known`. */
export function suggest(name: string, known: string[]): string {
  const near = nearest(name, known);
  return near === undefined ? `Choose from: ${known.join(", ")}.` : `Did you mean "${near}"?`;
}

export function nearest(name: string, known: string[]): string | undefined {
  if (known.length === 0) return undefined;
  const spellings = known.map(plain);
  const best = closest(plain(name), spellings);
  return distance(plain(name), best) <= Math.ceil(best.length / 3)
    ? known[spellings.indexOf(best)]
    : undefined;
}

const byLine = new Intl.Collator("en", { numeric: true }).compare;

function plain(name: string): string {
  return name.toLowerCase().replace(/[-_]/g, "");
}

function keyName(path: KeyPath): string {
  // With no space after its colon, `token:value` is read as one key, so the value is cut off.
  const steps = path.map((step) =>
    typeof step === "number" ? `[${step}]` : `.${String(step).replace(/([:=]|\p{C}).+/su, "…")}`,
  );
  return steps.join("").replace(/^\./, "");
}
