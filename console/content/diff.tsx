import { useState } from "react";
import type { FileDiff } from "../../client/index.ts";
import { Highlighted } from "./highlighted.tsx";
import { useShortPath } from "./short-path.ts";

const ROWS_AT_ONCE = 300;
const SIGNS = { added: "+", removed: "−", context: "" };

export function Diff({ path, isNew, added, removed, hunks }: FileDiff) {
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  const shorten = useShortPath();
  const language = path.split(".").at(-1);
  const rows = hunks.flatMap((lines) => ["gap" as const, ...lines]).slice(1);
  return (
    <figure className="diff">
      <figcaption>
        <span className="grow">{shorten(path)}</span>
        {isNew && <span className="muted">new file</span>}
        <span className="added">+{added}</span>
        <span className="removed">−{removed}</span>
      </figcaption>
      <table>
        <tbody>
          {rows.slice(0, limit).map((row, index) =>
            row === "gap" ? (
              <tr key={index} className="gap">
                <td colSpan={4}>⋯</td>
              </tr>
            ) : (
              <tr key={index} className={row.type}>
                <td>{row.oldNumber}</td>
                <td>{row.newNumber}</td>
                <td>{SIGNS[row.type]}</td>
                <td className="line">
                  <Highlighted text={row.text} language={language} />
                </td>
              </tr>
            ),
          )}
        </tbody>
      </table>
      {rows.length > limit && (
        <button type="button" className="button more" onClick={() => setLimit(limit * 4)}>
          Show more ({rows.length - limit} lines left)
        </button>
      )}
    </figure>
  );
}
