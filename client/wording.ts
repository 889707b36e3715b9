import { DAY, HOUR, MINUTE } from "./durations.ts";

/* Amounts and times as a message gives them to a person. Programs read an error's `data` instead. */

const SIZES = ["bytes", "KB", "MB", "GB", "TB"];
const SPANS = [
  [DAY, "days"],
  [HOUR, "hours"],
  [MINUTE, "minutes"],
] as const;

/** What `timeText` writes. The console finds it in a message, and shows it in the reader's own zone. */
export const TIME_TEXT = /(\d{4}-\d\d-\d\d \d\d:\d\d) UTC/;

/** Such as "32 MB", with 1,024 to the next unit, as in the config. */
export function sizeText(bytes: number): string {
  const power = SIZES.findLastIndex((_, index) => index === 0 || bytes >= 1024 ** index);
  return `${rounded(bytes / 1024 ** power)} ${SIZES[power]}`;
}

/** Such as "90 s" or "10 minutes". */
export function durationText(milliseconds: number): string {
  const span = SPANS.find(([length]) => milliseconds >= 2 * length);
  return span ? `${rounded(milliseconds / span[0])} ${span[1]}` : `${milliseconds / 1000} s`;
}

/** Such as "2030-01-31 09:00 UTC". */
export function timeText(time: number | string): string {
  return `${new Date(time).toISOString().slice(0, 16).replace("T", " ")} UTC`;
}

function rounded(amount: number): number {
  return Number(amount.toFixed(1));
}
