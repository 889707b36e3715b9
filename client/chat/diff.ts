import { structuredPatch } from "diff";
import type { DiffLine, FileDiff } from "./snapshot.ts";

const CONTEXT_LINES = 3;
/** The search is quadratic in the changed lines. Past this many, the file is shown as replaced. */
const MAX_EDITS = 1000;
const LINE_TYPES: Record<string, DiffLine["type"]> = { " ": "context", "+": "added", "-": "removed" };

interface Hunk {
  oldStart: number;
  newStart: number;
  lines: string[];
}

export function parseDiff(path: string, oldText: string | undefined, newText: string): FileDiff {
  const options = { context: CONTEXT_LINES, maxEditLength: MAX_EDITS };
  const patch = structuredPatch("", "", oldText ?? "", newText, "", "", options);
  const hunks = (patch?.hunks ?? [replacement(oldText ?? "", newText)]).map(numbered);
  const count = (type: DiffLine["type"]) => hunks.flat().filter((line) => line.type === type).length;
  return { path, isNew: oldText === undefined, added: count("added"), removed: count("removed"), hunks };
}

function replacement(oldText: string, newText: string): Hunk {
  const marked = (mark: string, text: string) =>
    (text === "" ? [] : text.replace(/\n$/, "").split("\n")).map((line) => mark + line);
  return { oldStart: 1, newStart: 1, lines: [...marked("-", oldText), ...marked("+", newText)] };
}

export function numbered({ oldStart, newStart, lines }: Hunk): DiffLine[] {
  let [oldNumber, newNumber] = [oldStart, newStart];
  return lines.flatMap((line, index) => {
    const type = LINE_TYPES[line.charAt(0)];
    if (!type) return [];
    // A patch says "\ No newline at end of file" below such a line.
    const ending = lines[index + 1]?.startsWith("\\") ? "none" : line.endsWith("\r") && "crlf";
    return {
      type,
      text: line.slice(1, ending === "crlf" ? -1 : undefined),
      ...(ending && { ending }),
      ...(type !== "added" && { oldNumber: oldNumber++ }),
      ...(type !== "removed" && { newNumber: newNumber++ }),
    };
  });
}
