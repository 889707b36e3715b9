export type Table = string[][];

/** To three digits, which is more than a run repeats. */
export function figure(value: number, unit = ""): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 }) + unit;
}

export function markdownOf([head = [], ...rows]: Table): string {
  const widths = head.map((title, column) =>
    Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)),
  );
  const lineOf = (row: string[]) =>
    `| ${widths.map((width, column) => (row[column] ?? "").padEnd(width)).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...rows].map(lineOf).join("\n");
}

/** One column for each size, from a list of named figures for each. */
export async function bySize(
  title: string,
  sizes: number[],
  measure: (size: number) => Promise<Record<string, string>>,
): Promise<Table> {
  const columns: Record<string, string>[] = [];
  for (const size of sizes) columns.push(await measure(size));
  const rows = Object.keys(columns[0] ?? {}).map((name) => [
    name,
    ...columns.map((column) => column[name] ?? ""),
  ]);
  return [[title, ...sizes.map((size) => figure(size))], ...rows];
}
