// biome-ignore-all lint/suspicious/noControlCharactersInRegex: they are what this file reads
import Anser from "anser";

/** Titles, links, character sets and bells, colours in the form `38:5:1`, and a code that its line's end has cut. Anser would leave them in the text. */
const OTHER_CODES =
  /\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)?|\x1b\[[\d;]*:[\d;:]*m|\x1b[ -/]*[0-Z\\^-~]|\x1b\[[\d;]*$|\x07/gm;

export interface Span {
  text: string;
  className: string;
}

/**
 * A program's output, cut where its style changes. A background becomes the colour of the text, so that no pair of
 * colours can make it unreadable.
 */
export function spansOf(output: string): Span[] {
  return Anser.ansiToJson(tidy(output), { use_classes: true, remove_empty: true }).map(
    ({ content, fg, bg, decorations }) => ({
      text: content,
      className: [(bg ?? fg)?.replace(/bright-(?!black)/, ""), ...decorations.map((name) => `ansi-${name}`)]
        .join(" ")
        .trim(),
    }),
  );
}

export function withoutCodes(output: string): string {
  return Anser.ansiToText(tidy(output));
}

/** A progress bar draws its line again after each carriage return. Only the last drawing is kept. */
function tidy(output: string): string {
  const lastDrawing = (line: string) =>
    line.split("\r").reduce((before, next) => (Anser.ansiToText(next) ? next : before + next));
  return output.replace(OTHER_CODES, "").split("\n").map(lastDrawing).join("\n");
}
