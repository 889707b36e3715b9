import { stripVTControlCharacters } from "node:util";

/** Text from an agent or a user, with nothing left in it that a terminal would obey. */
export function plain(text: string): string {
  return stripVTControlCharacters(text).replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, "");
}

export function oneLine(text: string): string {
  return plain(text).replace(/\s+/g, " ");
}

export function tableOf(rows: unknown[][]): string {
  const cells = rows.map((row) => row.map((cell) => oneLine(String(cell ?? "-"))));
  const widthOf = (column: number) => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  const lineOf = (row: string[]) => row.map((cell, column) => cell.padEnd(widthOf(column))).join("  ");
  return cells.map((row) => lineOf(row).trimEnd()).join("\n");
}

export function seconds(milliseconds: number): string {
  return `${(milliseconds / 1000).toFixed(1)} s`;
}

/** A cost below a cent must not look like none. */
export function dollars(usd: number): string {
  const digits = usd > 0 && usd < 0.01 ? { maximumSignificantDigits: 2 } : {};
  return usd.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}
