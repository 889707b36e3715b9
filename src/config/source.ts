import { readFileSync } from "node:fs";
import {
  type Document,
  type ErrorCode,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  visit,
} from "yaml";
import { ConfigError, type KeyPath } from "./error.ts";

/** A YAML map, before the schema has checked it. */
export type Section = Record<string, unknown>;

export interface Source {
  data: unknown;
  /** The file and line of a key, or of the nearest section around it. */
  locate(path: KeyPath): string;
}

const QUOTE = "If a value holds a character such as : # { [ * ! or @, put it in quotes.";

// The parser's own messages quote the text that it met, which may be a secret.
const SYNTAX: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: "A backslash in double quotes starts an escape. Use single quotes.",
  BAD_INDENT: "The indentation is uneven, or a bracket is not closed.",
  BLOCK_AS_IMPLICIT_KEY: `The next line is indented too far, or this value holds a colon. ${QUOTE}`,
  DUPLICATE_KEY: "This key is given twice. Keep one.",
  MISSING_CHAR: `A colon, comma, quote or bracket is missing. ${QUOTE}`,
  MULTILINE_IMPLICIT_KEY: "A key needs a colon and a space after it, and a comment starts with #.",
  MULTIPLE_DOCS: "The file holds several YAML documents. Remove this --- line.",
  TAB_AS_INDENT: "YAML is indented with spaces. Replace the tab.",
};

/** Reads a YAML or JSON file, and remembers where each key stands. */
export function readSource(file: string): Source {
  const lines = new LineCounter();
  // The parser takes a lone CR for text, so a first comment would swallow the whole file.
  const text = readText(file).replace(/\r\n?/g, "\n");
  const document = parseDocument(text, { lineCounter: lines, merge: true, prettyErrors: false });
  const at = (offset = 0) => `${file}:${lines.linePos(offset).line}`;

  const pasted = text.search(/^ *(?:[\w-]+:|-)?\u00a0/m);
  if (pasted >= 0) throw new ConfigError(`${at(pasted)}: This line has a no-break space. Type a plain one.`);

  // Only the first fault is told, since the parser is lost after it.
  const [fault] = [...document.errors, ...document.warnings];
  if (fault)
    throw new ConfigError(`${at(fault.pos[0])}: ${SYNTAX[fault.code] ?? `Not valid YAML. ${QUOTE}`}`);

  visit(document, {
    Alias(_, alias) {
      if (alias.resolve(document)) return;
      throw new ConfigError(`${at(alias.range?.[0])}: No anchor above has this name. ${QUOTE}`);
    },
    // As numbers, 1.10, 007 and a long token of digits would lose characters.
    Scalar(_, scalar) {
      const converted = typeof scalar.value === "number" || typeof scalar.value === "boolean";
      if (converted && String(scalar.value) !== scalar.source) scalar.value = scalar.source;
    },
  });

  try {
    const data: unknown = JSON.parse(JSON.stringify(document.toJS()));
    return { data, locate: (path) => at(offsetOf(document, document.contents, path)) };
  } catch {
    throw new ConfigError(`${file}: An alias is circular, used too often, or merges what is not a section.`);
  }
}

export function readText(file: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file));
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    const causes: Record<string, string> = {
      ENOENT: "There is no such file. Check the path.",
      EISDIR: "This is a folder. Name the file in it.",
      ERR_ENCODING_INVALID_ENCODED_DATA: "The file is not UTF-8 text. Save it as UTF-8.",
    };
    throw new ConfigError(`${file}: ${causes[code] ?? message}`);
  }
}

function offsetOf(document: Document, start: unknown, [step, ...rest]: KeyPath): number | undefined {
  if (step === undefined) return undefined;
  const node = isAlias(start) ? start.resolve(document) : start;
  if (isSeq(node)) {
    const item = node.items[Number(step)];
    return isNode(item) ? (offsetOf(document, item, rest) ?? item.range?.[0]) : undefined;
  }
  if (!isMap(node)) return undefined;
  for (const { key, value } of node.items) {
    if (isScalar(key) && String(key.value) === step) return offsetOf(document, value, rest) ?? key.range?.[0];
  }
  const merged = node.items.find(({ key }) => isScalar(key) && key.source === "<<");
  return offsetOf(document, merged?.value, [step, ...rest]);
}

export function mapValues<From, To>(
  section: Record<string, From>,
  change: (value: From, key: string) => To,
): Record<string, To> {
  return Object.fromEntries(Object.entries(section).map(([key, value]) => [key, change(value, key)]));
}
