import { unescape as percentDecode } from "node:querystring";
import { fileURLToPath } from "node:url";
import { attempt } from "../async/slices.ts";
import { fieldsOf, type Params, textOf } from "../rpc/message.ts";

const MAX_COMMAND_WORDS = 8;

/** The paths that an agent may open because of a prompt's links. Embedded content needs no opening. */
export function linkedPaths(prompt: Params[]): Set<string> {
  const uris = prompt.map((block) => {
    const holder = block.type === "resource" ? fieldsOf(block.resource) : block;
    const embeds =
      block.type !== "resource_link" && (holder.text !== undefined || holder.blob || holder.data);
    return embeds ? undefined : textOf(holder.uri);
  });
  return new Set(uris.flatMap((uri) => (uri === undefined ? [] : pathsOf(uri))));
}

/** The entry of `blocked` that the prompt invokes. An entry also blocks its subcommands. */
export function blockedCommand(prompt: Params[], blocked: readonly string[]): string | undefined {
  if (blocked.length === 0) return undefined;
  const texts = prompt.flatMap((block) => textOf(block.text) ?? []);
  // Some agents look at one block, and some join them all. Some take `$` for `/`.
  const invoked = [...texts, texts.join(""), texts.join(" ")]
    .filter((text) => /^\s*[/$]/.test(text))
    .map(wordsOf);
  return blocked.find((entry) => {
    const words = wordsOf(entry);
    return invoked.some((command) => words.every((word, index) => command[index] === word));
  });
}

function pathsOf(uri: string): string[] {
  if (!/^\s*file:/i.test(uri)) return /^[a-z][a-z\d+.-]*:/i.test(uri) ? [] : [uri];
  // Some agents only cut the scheme off, which keeps the `..`, `?` and `#` that a URL parser would act on.
  const cut = percentDecode(uri.replace(/^\s*file:(\/\/(localhost(?=\/))?)?/i, ""));
  return [attempt(() => fileURLToPath(uri)) ?? [], cut].flat();
}

function wordsOf(command: string): string[] {
  return command
    .replace(/^[\s/$]+/, "")
    .split(/\s+/, MAX_COMMAND_WORDS)
    .filter(Boolean)
    .map((word) => word.toLowerCase());
}
