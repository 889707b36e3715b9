import type { DiffLine } from "../../client/index.ts";

/** Such as a byte order mark, a no-break space or a change of direction. Joiners are left out, as emoji and some scripts need them. */
const INVISIBLE = /(?![\t ]|\p{Join_Control})[\p{Cc}\p{Cf}\p{Z}]/gu;
const MOST_NAMED = 3;

/** Gives a function that names what the eye cannot see in one of these lines, so that no change shows as two equal ones. */
export function unseenFinder(lines: readonly DiffLine[]): (line: DiffLine) => string[] {
  const hasBothEndings = [undefined, "crlf"].every((kind) => lines.some(({ ending }) => ending === kind));
  return ({ type, text, ending }) => {
    if (type === "context") return [];
    const characters = [...new Set(text.match(INVISIBLE))].slice(0, MOST_NAMED);
    return [
      ...characters.map((each) => `U+${each.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`),
      ...(/[ \t]/.test(text.slice(-1)) ? ["trailing space"] : []),
      ...(ending === "none" ? ["no final newline"] : hasBothEndings ? [ending ? "CRLF" : "LF"] : []),
    ];
  };
}
