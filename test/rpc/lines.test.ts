import fc from "fast-check";
import { expect, test } from "vitest";
import { MAX_DEPTH, tooComplex } from "../../src/rpc/limits.ts";
import { LineSplitter } from "../../src/rpc/lines.ts";

const SEEDED = { seed: 20_260_101, numRuns: 500 };
const anyLine = fc.string({ unit: "grapheme", minLength: 1, maxLength: 30 });
const anyCuts = fc.array(fc.nat(), { maxLength: 40 });

/** What comes out when the text arrives cut at these bytes. A line past the limit is null. */
function split(text, cuts, limit = undefined) {
  const lines = [];
  const splitter = new LineSplitter(
    { line: (line) => lines.push(line), oversize: () => lines.push(null) },
    limit,
  );
  const bytes = Buffer.from(text);
  const ends = [...cuts.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
  for (const [index, end] of ends.entries()) splitter.push(bytes.subarray(ends[index - 1] ?? 0, end));
  splitter.flush();
  return lines;
}

test("lines come out whole wherever the bytes are cut, with or without a last newline", () => {
  const property = fc.property(
    fc.array(anyLine, { minLength: 1 }),
    anyCuts,
    fc.boolean(),
    (lines, cuts, ends) => {
      expect(split(lines.join("\n") + (ends ? "\n" : ""), cuts)).toEqual(lines);
    },
  );
  fc.assert(property, SEEDED);
});

test("exactly the lines past the limit are refused, and their neighbours come out whole", () => {
  const property = fc.property(
    fc.array(anyLine),
    anyCuts,
    fc.integer({ min: 1, max: 60 }),
    (lines, cuts, limit) => {
      const expected = lines.map((line) => (Buffer.byteLength(line) > limit ? null : line));
      expect(split(lines.join("\n"), cuts, limit)).toEqual(expected);
    },
  );
  fc.assert(property, SEEDED);
});

test("depth counts nesting, and not the brackets, quotes or backslashes in strings", () => {
  const tricky = fc.string({ unit: fc.constantFrom("[", "{", "]", "}", '"', "\\", "a") });
  const property = fc.property(
    tricky,
    fc.integer({ min: MAX_DEPTH - 2, max: MAX_DEPTH + 2 }),
    (text, depth) => {
      let value = text;
      for (let level = 0; level < depth; level++) value = level % 2 ? [text, value] : { [text]: value };
      expect(tooComplex("It", JSON.stringify(value)) !== undefined).toBe(depth > MAX_DEPTH);
    },
  );
  fc.assert(property, SEEDED);
});
