const MAX_TITLE_LENGTH = 120;
/** How each text starts that the gateway puts before a user's prompt. */
const GATEWAY_WORDS = /^(<instructions>|\[(The|Another) user |This session was restarted)/;

/** One short line with no control characters. */
export function titleFrom(text: string): string | null {
  const line = text
    .slice(0, 4 * MAX_TITLE_LENGTH)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  return [...line].slice(0, MAX_TITLE_LENGTH).join("") || null;
}

/** Some agents take the start of a prompt for a title, and that may be no words of the user's. */
export function echoesGateway(title: unknown): boolean {
  return typeof title === "string" && GATEWAY_WORDS.test(title);
}
