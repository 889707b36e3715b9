import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Button } from "./controls/button.tsx";
import { Notice } from "./notice.tsx";
import { type Layout, Table } from "./table.tsx";

interface Props<Row> extends Layout<Row> {
  query: UseInfiniteQueryResult<Row[]>;
  empty: ReactNode;
}

export function PagedTable<Row>({ query, empty, ...layout }: Props<Row>) {
  const { data: rows, error, refetch, hasNextPage, isFetchingNextPage, isFetchNextPageError } = query;
  if (!rows?.length) return error || !rows ? <Notice error={error} retry={refetch} /> : empty;
  return (
    <>
      {!isFetchNextPageError && <Notice error={error} retry={refetch} />}
      <Table rows={rows} {...layout} />
      {hasNextPage && (
        <Button className="more" disabled={isFetchingNextPage} onClick={() => query.fetchNextPage()}>
          Show more
        </Button>
      )}
      {isFetchNextPageError && <Notice error={error} />}
    </>
  );
}
