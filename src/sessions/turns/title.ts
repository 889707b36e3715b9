const MAX_TITLE_LENGTH = 120;

/** One short line with no control characters. */
export function titleFrom(text: string): string | null {
  const line = text
    .slice(0, 4 * MAX_TITLE_LENGTH)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  return [...line].slice(0, MAX_TITLE_LENGTH).join("") || null;
}
