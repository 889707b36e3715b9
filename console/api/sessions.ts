import { useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { PAGE_TURNS, Transcript } from "../../client/chat/transcript.ts";
import type { Replay, Turn } from "../../client/index.ts";
import type { Session } from "../../client/sessions.ts";
import { type Filters, usePages } from "./pages.ts";
import { METERED_POLL_MS, POLL_MS, queryClient } from "./queries.ts";
import { read, sessionPath } from "./request.ts";

export function useSession(id: string, { isLive = true } = {}) {
  return useQuery({ ...sessionQuery(id), refetchInterval: isLive && METERED_POLL_MS });
}

export function prefetchSession(id: string): Promise<void> {
  return queryClient.prefetchQuery(sessionQuery(id));
}

function sessionQuery(id: string) {
  return { queryKey: ["sessions", id], queryFn: () => read<Session>(sessionPath(id)), staleTime: POLL_MS };
}

/** For a session that cannot be joined. The newest page comes first. */
export function useHistory({ id, state, turns }: Session) {
  const isAhead = (last?: Turn) => state === "running" || last?.running || turns > (last?.number ?? 0);
  return useInfiniteQuery({
    queryKey: ["history", id],
    queryFn: async ({ pageParam }) => {
      const page = await read<Replay>(`${sessionPath(id)}/turns`, {
        query: { limit: PAGE_TURNS, before: pageParam },
      });
      return { turns: Transcript.of(page, id).turns, before: page.before };
    },
    initialPageParam: 0,
    getNextPageParam: (page) => page.before,
    select: ({ pages }) => pages.toReversed().flatMap((page) => page.turns),
    refetchInterval: ({ state: { data } }) =>
      isAhead(data?.pages[0]?.turns.at(-1)) && POLL_MS * (data?.pages.length ?? 1),
    gcTime: 0,
  });
}

export function useSessions(filters: Filters) {
  return usePages<Session>("sessions", "sessions", filters);
}
