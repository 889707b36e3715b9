import { keepPreviousData, useInfiniteQuery } from "@tanstack/react-query";
import { METERED_POLL_MS } from "./queries.ts";
import { read } from "./request.ts";

const PAGE = 50;

export type Filters = Record<string, string | undefined>;

/** The rows of a route that gives them a page at a time, in its answer's `field`. */
export function usePages<Row>(route: string, field: string, filters: Filters) {
  type Page = Record<string, Row[]> & { nextCursor?: string };
  return useInfiniteQuery({
    queryKey: [route, filters],
    queryFn: ({ pageParam }) =>
      read<Page>(`/v2/${route}`, { query: { ...filters, limit: PAGE, cursor: pageParam } }),
    initialPageParam: "",
    getNextPageParam: (page) => page.nextCursor,
    select: ({ pages }) => pages.flatMap((page) => page[field] ?? []),
    placeholderData: keepPreviousData,
    // A poll reads every page again.
    refetchInterval: ({ state }) => METERED_POLL_MS * (state.data?.pages.length ?? 1),
  });
}
