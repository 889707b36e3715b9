import fc from "fast-check";
import MarkdownIt from "markdown-it";
import { expect, test } from "vitest";
import { inertCode, inertLine, inertQuote, withoutCommands } from "../../src/forges/text/inert.ts";
import { mentions, visibleText } from "../../src/forges/text/visible.ts";

test.for([
  ["a<!-- HIDDEN -->b", "ab"],
  ["<!--\nHIDDEN\n\nHIDDEN\n-->\n\nshown", "shown"],
  ["shown\n\n<div><!--\n\nHIDDEN", "shown"],
  ["[//]: # (HIDDEN)\n\nshown", "shown"],
  ['[](https://example.com/HIDDEN) [docs](https://example.com/a "HIDDEN")', "docs <https://example.com/a>"],
  ["[&#8203;](https://example.com/HIDDEN)shown", "shown"],
  ['![HIDDEN](a.png) <img alt="HIDDEN" src=x> <b title="HIDDEN">bold</b>', "[an image] [an image] bold"],
  ["<script>HIDDEN</script>\n\n<?HIDDEN?>\n\n<video>HIDDEN</video>shown", "shown"],
  [
    "shown[^a] <!-- [^b] -->\n\n[^a]: a note\n[^b]: HIDDEN text\nHIDDEN\n\n    HIDDEN\n\nthe end",
    "shown[^a]\n\n[^a]: a note\n\nthe end",
  ],
  ['<ol type="I" start="10000"><li>one', "* one"],
  ["shown\n\n<body>too</body>", "shown\n\ntoo"],
  ["| a |\n|---|\n| b | HIDDEN |", "| a \n| b"],
  ["a\u200B&#8203;\u202E\uFE0F\u{E0048}\u{E0049}\u00ADb", "ab"],
  ["```js HIDDEN\n<!-- shown -->\n  if (a < b) {}\n```", "```\n<!-- shown -->\n  if (a < b) {}\n```"],
  ["Use `<!-- this -->`\r\nand ~~not that~~", "Use `<!-- this -->`\nand ~~not that~~"],
])("a model reads of %j only what a person sees", ([source, seen]) => {
  expect(visibleText(source)).toBe(seen);
});

test("a text that is nested very deeply, or very long, is cut", () => {
  expect(visibleText(`${"<div>".repeat(10_000)}deep`)).toBe("...");
  expect(
    visibleText(`${"<ul><li>".repeat(20)}<pre>${"a\n".repeat(400)}`, { maxLength: 1000 }).length,
  ).toBeLessThan(1100);
  expect(visibleText("a".repeat(70_000))).toMatch(/^a{65536}\n\[The rest is left out\.\]$/);
});

test.for([
  ["@bot", true],
  ["Thanks, @BOT.", true],
  ["(@bot) **@bot**", true],
  ["- [ ] @bot: this", true],
  ["@bots @bot-2 @bot.old @bot/team a@bot https://example.com/@bot", false],
  ["`@bot`\n\n    @bot\n\n> @bot\n\n<!-- @bot -->", false],
])("%j mentions the account: %j", ([source, expected]) => {
  expect(mentions(source, "bot")).toBe(expected);
});

test("an agent's code stays as it wrote it, so that people can copy it", () => {
  const text =
    'Run `npm i @types/node`:\n\n```java\n@Override\nList<String> a; // color #123456\nPromise.resolve(!0); fixture("utf-8");\n```';
  expect(inertQuote(text).replace(/^> ?/gm, "")).toBe(text);
});

test("a user's own text may mention and close, and runs no command", () => {
  expect(withoutCommands("@dev closes #1\n/merge\r  /approve\n/\rmerge")).toBe(
    "@dev closes #1\n\u2060/merge\n  \u2060/approve\n/\nmerge",
  );
});

test.for(["请@dev", `Fixes${" ".repeat(400)}https://example.com/a/b/issues/1`, "```\nfixes PROJ-7\n```"])(
  "%j is made inert",
  (text) => {
    expect(inertQuote(text)).not.toMatch(/@dev|fixes/i);
  },
);

test("no text of an agent's mentions, closes, commands, loads an image or hides what follows", () => {
  const pieces = [
    "@dev",
    "@",
    "dev",
    "&#64;",
    "&commat;",
    "fixes ",
    "Closes: ",
    "#1",
    "#",
    "1",
    "GH-1",
    "/close",
    "https://example.com/a/b/issues/1",
  ];
  const markup = [
    "`",
    "``",
    "```",
    "~~~",
    "\n",
    "\n\n",
    "\r",
    "\u2028",
    "    ",
    " ",
    "\\",
    "*",
    "_",
    "|",
    "\n|-|-|\n",
    "- ",
    "> ",
    "<!--",
    "<b>",
    "![",
    "[",
    "](x)",
    "\u200B",
  ];
  const texts = fc
    .array(fc.constantFrom(...pieces, ...markup), { maxLength: 14 })
    .map((parts) => parts.join(""));
  const renderer = new MarkdownIt({ html: true });
  fc.assert(
    fc.property(texts, fc.constantFrom(inertQuote, inertLine, inertCode), (text, makeInert) => {
      const inert = makeInert(text);
      expect(inert).not.toMatch(/^\/\w|\b(fixes|closes):? +(#1|GH-1|https)/im);
      // A title is no Markdown, so nothing can be left open in it.
      if (makeInert === inertLine) return void expect(inert).not.toMatch(/(?<!\w)@\w|#\d|\n/);
      const page = renderer.render(`${inert}\n\nThe receipt`);
      const prose = page.replace(/<code[^>]*>.*?<\/code>/gs, " ").replace(/<\/?(em|strong|s|a)\b[^>]*>/g, "");
      expect(prose).not.toMatch(/(?<![a-z0-9])@dev|(?<!&)#1|<!--|<img|<b>/i);
      expect(page).toMatch(/\n<p>The receipt<\/p>\n$/);
    }),
    { seed: 1, numRuns: 3000 },
  );
});
