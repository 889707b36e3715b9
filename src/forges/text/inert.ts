import { markdown, quoted, withoutInvisible } from "./visible.ts";

/*
 * Text that a forge shows, and does not act on. The gateway posts with an account that may write, so an agent's words
 * must not mention people, close issues, run commands, load images or hide what follows them.
 */

/** It draws nothing, and breaks the pattern that a forge looks for. */
const JOINER = "\u2060";
const MAX_LENGTH = 20_000;
const MAX_TITLE_LENGTH = 200;

/** The first character of a mention, an issue's number, a tag, an entity or an image. */
const ACTIVE = /(?<![a-z\d])@|[#!](?=[*_~]*\d)|\bGH(?=-\d)|<(?=[a-z/!?])|&(?=#|\w+;)|!(?=\[)/gi;
const CODE = /^ {0,3}(`{3,})[^`\n]*\n[\s\S]*?\n {0,3}\1`*[ \t]*$|`[^`\n]+`/gm;
/** GitLab, and a squashed commit's message, close an issue also from within code, and by its URL. */
const CLOSING_WORD =
  /(clos|fix|resolv|implement|reopen)(?=\w{0,3}[\s:*_~]+(issues?\s+)?[[(<]*([\w./-]{0,200}[#!]\d|[a-z]\w{0,20}-\d|https?:|issue:))/gi;

/** As a quotation. That ends a code block which is left open, and no line of it starts with a command's slash. */
export function inertQuote(text: string): string {
  const plain = withoutClosingWords(cut(withoutInvisible(text).trim(), MAX_LENGTH));
  // People copy code, so it stays as it is, unless a real parser does not take all of it for code.
  const sparingCode = plain.replace(
    new RegExp(`${CODE.source}|(${ACTIVE.source})`, "gim"),
    (all, _fence, active) => (active ? all + JOINER : all),
  );
  return quoted(isActive(quoted(sparingCode)) ? defused(plain) : sparingCode);
}

/** For a title or a commit's subject, which a forge does not read as Markdown. */
export function inertLine(text: string): string {
  const line = cut(withoutInvisible(text).replace(/\s+/g, " ").trim(), MAX_TITLE_LENGTH);
  return withoutCommands(defused(withoutClosingWords(line)));
}

/** A command, a host or another name, within a line of Markdown. */
export function inertCode(text: string): string {
  return `\`${inertLine(text.replaceAll("`", "'"))}\``;
}

/** A program's output. */
export function inertBlock(output: string): string {
  return inertQuote(`\`\`\`\n${output.trimEnd().replaceAll("```", "'''")}\n\`\`\``);
}

/** For a user's own text, which may mention and close. A command such as `/merge` would run with the gateway's rights. */
export function withoutCommands(text: string): string {
  // GitLab drops each carriage return before it looks.
  return text.replace(/\r\n?/g, "\n").replace(/^([^\S\n]*)\/(?=\w)/gm, `$1${JOINER}/`);
}

function withoutClosingWords(text: string): string {
  return text.replace(CLOSING_WORD, (word) => word[0] + JOINER + word.slice(1));
}

function defused(text: string): string {
  return text.replace(ACTIVE, `$&${JOINER}`);
}

function isActive(source: string): boolean {
  const tokens = markdown.parse(source, {}).flatMap((token) => token.children ?? token);
  const stillActive = new RegExp(`(${ACTIVE.source})(?!${JOINER})`, "i");
  return tokens.some(
    ({ type, content }) => /^(html_|image)/.test(type) || (type === "text" && stillActive.test(content)),
  );
}

function cut(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length).replace(/\p{Cs}$/u, "")}…` : text;
}
