import fc from "fast-check";
import { expect, test } from "vitest";
import { MAX_TAG_LENGTH, TagScanner } from "../../src/sessions/inbox/tags.ts";

const text = (text) => ({ type: "text", text });
const event = (data, tag = "SYS_JSON") => ({ type: "event", tag, data });
const tagged = (json, tag = "SYS_JSON") => `<${tag}>${json}</${tag}>`;

function scan(chunks, mode = "event") {
  const scanner = new TagScanner(mode);
  const joined = [];
  for (const piece of [...chunks.flatMap((chunk) => scanner.push(chunk)), ...scanner.flush()]) {
    if (piece.type === "text" && joined.at(-1)?.type === "text") joined.at(-1).text += piece.text;
    else joined.push(piece);
  }
  return joined;
}

function split(whole, cuts) {
  const places = [0, ...cuts.map((cut) => cut % (whole.length + 1)).sort((a, b) => a - b)];
  return places.map((place, index) => whole.slice(place, places[index + 1]));
}

/** The rule, stated slowly: an opening tag pairs with the first closing tag that leaves JSON between. */
function slowScan(whole) {
  for (const { 0: opener, 1: tag, index } of whole.matchAll(/<(SYS_JSON|SYS_BLOCK)>/g)) {
    for (const closer of whole.matchAll(new RegExp(`</${tag}>`, "g"))) {
      try {
        const data = JSON.parse(whole.slice(index + opener.length, closer.index));
        const rest = slowScan(whole.slice(closer.index + closer[0].length));
        return [...(index > 0 ? [text(whole.slice(0, index))] : []), event(data, tag), ...rest];
      } catch {}
    }
  }
  return whole ? [text(whole)] : [];
}

const tag = fc.constantFrom("SYS_JSON", "SYS_BLOCK");
const scrap = fc.oneof(
  tag.map((name) => `<${name}>`),
  tag.map((name) => `</${name}>`),
  fc.constantFrom("<", "<SYS_", '"', "\\", "{", "}", "[", "]", "1", " ", "\n", "prose", "😀"),
);
const scraps = fc.array(scrap).map((parts) => parts.join(""));
const wellFormed = fc
  .tuple(fc.oneof(fc.json(), scraps.map(JSON.stringify)), tag)
  .map((pair) => tagged(...pair));
const stream = fc.array(fc.oneof(scraps, wellFormed), { maxLength: 6 }).map((parts) => parts.join(""));

test("every chunking gives what the rule gives, and `both` loses no text", () => {
  fc.assert(
    fc.property(stream, fc.array(fc.nat(), { maxLength: 30 }), (whole, cuts) => {
      expect(scan(split(whole, cuts))).toEqual(slowScan(whole));
      expect(scan(whole.split(""))).toEqual(slowScan(whole));
      const both = scan(split(whole, cuts), "both");
      expect(both).toEqual(scan([whole], "both"));
      expect(both.map((piece) => piece.text ?? "").join("")).toBe(whole);
    }),
    { seed: 2468, numRuns: 1000 },
  );
});

test("an event stands where its tag stood", () => {
  const whole = `before ${tagged('{"a":1}', "SYS_BLOCK")} after`;
  const found = event({ a: 1 }, "SYS_BLOCK");
  expect(scan([whole])).toEqual([text("before "), found, text(" after")]);
  expect(scan([whole], "both")).toEqual([text(whole.replace(" after", "")), found, text(" after")]);
});

test.each([tagged("{a:1}"), tagged(""), '<SYS_JSON>{"a":1}', "<SYS_JSON>1</SYS_BLOCK>", "a <SYS_"])(
  "%s stays text",
  (whole) => expect(scan([whole])).toEqual([text(whole)]),
);

test("prose that mentions a tag is not held back", () => {
  const prose = "Put JSON in a <SYS_JSON> block, if 1 < 2";
  expect(new TagScanner("event").push(prose)).toEqual([text(prose)]);
});

test("JSON nested deeper than 200 stays text", () => {
  const nested = (depth) => tagged("[".repeat(depth) + "]".repeat(depth));
  expect(scan([nested(200)])).toMatchObject([{ type: "event" }]);
  expect(scan([nested(201)])).toEqual([text(nested(201))]);
});

test("a tag is held back up to the limit and no further, also a character at a time", () => {
  const longest = "x".repeat(MAX_TAG_LENGTH - '""</SYS_JSON>'.length);
  expect(scan(tagged(`"${longest}"`).split(""))).toEqual([event(longest)]);

  const scanner = new TagScanner("event");
  const open = `<SYS_JSON>"${"x".repeat(MAX_TAG_LENGTH - 1)}`;
  expect(scanner.push(open)).toEqual([]);
  expect(scanner.push("x")).toEqual([text(`${open}x`)]);
});

test("megabytes of tags that never close come out as text", () => {
  for (const unit of ["<SYS_JSON>", '<SYS_JSON>"', '<SYS_JSON>\\"']) {
    const chunks = ['<SYS_JSON>"', ...Array(200_000).fill(unit)];
    expect(scan(chunks)).toEqual([text(chunks.join(""))]);
    expect(scan([chunks.join("")])).toEqual([text(chunks.join(""))]);
  }
});
