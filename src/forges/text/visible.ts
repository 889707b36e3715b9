import { compile, type FormatCallback, type SelectorDefinition } from "html-to-text";
import MarkdownIt from "markdown-it";

/* What people write on a forge, as other people see it there. It is rendered, and the page is then read as text. */

/** GitHub takes no longer one. */
const MAX_LENGTH = 65_536;
/** Characters that draw nothing, but for line ends and tabs. A model reads them all the same. */
const INVISIBLE = /[^\P{Cc}\n\t]|[\p{Cf}\p{Default_Ignorable_Code_Point}\p{Cs}\p{Co}]/gu;

const NOT_SHOWN = "script style template title noscript iframe object video audio svg math rp [hidden]";
/** With the rest of its paragraph, and the indented ones that follow. */
const FOOTNOTE = /^[ \t>]*\[\^([^\]\s]{1,100})\]:.*(?:\n(?![ \t>]*\[\^).+|\n+(?= {2}|\t).+)*/gm;

export const markdown = new MarkdownIt({ html: true, breaks: true });

const link: FormatCallback = (element, walk, builder) => {
  walk(element.children, builder);
  const { href = "" } = element.attribs ?? {};
  const hasText = element.children.some(
    (child) => withoutInvisible(child.data ?? "").trim() !== "" && child.type === "text",
  );
  if (hasText && /^https?:\/\/\S{1,200}$/.test(href)) builder.addInline(` <${href}>`);
};

const SELECTORS: SelectorDefinition[] = [
  { selector: "a", format: "link" },
  { selector: "img", format: "inlineString", options: { string: "[an image]" } },
  { selector: "code", format: "inlineSurround", options: { prefix: "`", suffix: "`" } },
  { selector: "pre > code", format: "inlineSurround", options: { prefix: "```\n", suffix: "```" } },
  { selector: "s", format: "inlineSurround", options: { prefix: "~~", suffix: "~~" } },
  // The library throws on a Roman numeral past 9,999.
  { selector: "ol[type]", format: "unorderedList" },
  { selector: "tr", format: "block", options: { leadingLineBreaks: 1, trailingLineBreaks: 1 } },
  ...["td", "th"].map((selector) => ({
    selector,
    format: "inlineSurround",
    options: { prefix: "| ", suffix: " " },
  })),
  ...[1, 2, 3, 4, 5, 6].map((level) => ({ selector: `h${level}`, options: { uppercase: false } })),
  ...skipped(...NOT_SHOWN.split(" ")),
];

const toText = readerOf(SELECTORS);
const toTextWithoutLinks = readerOf([...SELECTORS, { selector: "a", format: "inline" }]);
const toOwnWords = readerOf([...SELECTORS, ...skipped("blockquote", "pre", "code", "a")]);

/** With no HTML comment, image description, unused footnote or invisible character. With `hidesLinks`, a link is only its text. */
export function visibleText(source: string, { maxLength = MAX_LENGTH, hidesLinks = false } = {}): string {
  const page = markdown.render(withoutUnusedFootnotes(source.slice(0, maxLength).replace(/\r\n?/g, "\n")));
  const text = withoutInvisible((hidesLinks ? toTextWithoutLinks : toText)(page)).trim();
  // Nested lists make the text far longer than its source.
  const isCut = source.length > maxLength || text.length > maxLength;
  return isCut ? `${text.slice(0, maxLength)}\n[The rest is left out.]` : text;
}

/** Whether it addresses this account. A quotation or a piece of code does not. */
export function mentions(source: string, handle: string): boolean {
  const name = `@${handle.toLowerCase()}`;
  const words = toOwnWords(markdown.render(source.slice(0, MAX_LENGTH))).toLowerCase();
  return words.match(/(?<![\w/])@[\w-]+([./][\w-]+)*/g)?.includes(name) ?? false;
}

/** Every kind of line end becomes `\n`. */
export function withoutInvisible(text: string): string {
  return text.replace(/\r\n?|[\u0085\u2028\u2029]/g, "\n").replace(INVISIBLE, "");
}

export function quoted(text: string): string {
  return text
    .split("\n")
    .map((line) => `> ${line}`.trimEnd())
    .join("\n");
}

/** The forges have footnotes, which CommonMark lacks, and show only those that the text refers to. */
function withoutUnusedFootnotes(source: string): string {
  if (!source.includes("[^")) return source;
  const shown = markdown.render(source.replace(FOOTNOTE, ""));
  const used = new Set(toOwnWords(shown).match(/\[\^[^\]\s]{1,100}\]/g));
  return source.replace(FOOTNOTE, (note, name) => (used.has(`[^${name}]`) ? note : ""));
}

function readerOf(selectors: SelectorDefinition[]): (html: string) => string {
  return compile({
    selectors,
    formatters: { link },
    wordwrap: false,
    // By default it would read only a `<body>`, if there is one, and take a zero-width space for a space.
    baseElements: { selectors: [] },
    whitespaceCharacters: " \t\r\n\f",
    limits: { maxDepth: 50 },
  });
}

function skipped(...selectors: string[]): SelectorDefinition[] {
  return selectors.map((selector) => ({ selector, format: "skip" }));
}
