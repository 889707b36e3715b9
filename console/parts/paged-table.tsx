import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Notice } from "./notice.tsx";

interface Props<Row> {
  query: UseInfiniteQueryResult<Row[]>;
  /** Each column's heading, and how to draw its cell. */
  columns: Record<string, (row: Row) => ReactNode>;
  /** The column that takes the spare width, and leads the row on a phone. */
  lead: string;
  keyOf(row: Row, index: number): string;
  empty: ReactNode;
}

export function PagedTable<Row>({ query, columns, lead, keyOf, empty }: Props<Row>) {
  const { data: rows, error, hasNextPage, isFetchingNextPage, fetchNextPage } = query;
  if (!rows) return <Notice error={error} />;
  if (rows.length === 0) return empty;
  return (
    <>
      <table className="card list">
        <thead>
          <tr>
            {Object.keys(columns).map((heading) => (
              <th key={heading}>{heading}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={keyOf(row, index)}>
              {Object.entries(columns).map(([heading, draw]) => (
                <td key={heading} data-heading={heading} className={heading === lead ? "lead" : undefined}>
                  {draw(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {hasNextPage && (
        <button
          type="button"
          className="button more"
          disabled={isFetchingNextPage}
          onClick={() => fetchNextPage()}
        >
          Show more
        </button>
      )}
    </>
  );
}
