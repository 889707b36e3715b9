import {
  keepPreviousData,
  type Query,
  QueryCache,
  QueryClient,
  useInfiniteQuery,
  useQuery,
} from "@tanstack/react-query";
import type { Agent } from "../../client/agents.ts";
import type { AuditRecord } from "../../client/audit.ts";
import { PAGE_TURNS, Transcript } from "../../client/chat/transcript.ts";
import type { Replay, Turn } from "../../client/index.ts";
import type { Session } from "../../client/sessions.ts";
import type { Me } from "../../client/tokens.ts";
import { failedWith, RequestFailed, read, request, sessionPath } from "./request.ts";
import { markSignedIn } from "./token.ts";

export const POLL_MS = 2000;
/** For routes that count toward `requestsPerMinute`, which an open tab must not use up. */
const METERED_POLL_MS = 10_000;
const SAMPLES_KEPT = 150;
const PAGE = 50;

export const queryClient: QueryClient = new QueryClient({
  // The gateway may be on this machine, where being offline does not matter.
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
  queryCache: new QueryCache({
    // A token that has expired or been revoked leads back to the sign-in.
    onError: (error, { queryKey }) => {
      if (failedWith(error, 401) && queryKey[0] !== "me") refresh("me");
    },
    // The agents are polled on every page. When they answer again, so will what found the gateway away.
    onSuccess: (_, { queryKey }) => {
      if (queryKey[0] === "agents")
        queryClient.refetchQueries({ type: "active", predicate: ({ state }) => isOutage(state.error) });
    },
  }),
});

type Topic = "me" | "sessions" | "approvals" | "files" | "usage" | "runs";

export async function refresh(...topics: Topic[]): Promise<void> {
  const predicate = ({ queryKey }: Query) => topics.includes(queryKey[0] as Topic);
  // A first load that is under way would be joined and not repeated, though its answer may be from before.
  await queryClient.cancelQueries({ predicate, type: "active" });
  await queryClient.invalidateQueries({ predicate });
}

export function useMe() {
  // Each refusal is audited as a failed sign-in, so this is not asked idly.
  return useQuery({
    queryKey: ["me"],
    queryFn: async () => {
      const me = await read<Me>("/v2/me");
      markSignedIn(me.name);
      return me;
    },
    staleTime: Infinity,
  });
}

/** The agents now, and the samples before, oldest first. The gateway keeps no history to plot. */
export function useAgents() {
  const queryKey = ["agents"];
  type Sampled = { agents: Agent[]; samples: Agent[][] };
  return useQuery({
    queryKey,
    queryFn: async (): Promise<Sampled> => {
      const { agents } = await read<{ agents: Agent[] }>("/v2/agents");
      const earlier = queryClient.getQueryData<Sampled>(queryKey)?.samples ?? [];
      return { agents, samples: [...earlier, agents].slice(-SAMPLES_KEPT) };
    },
    refetchInterval: POLL_MS,
    staleTime: POLL_MS,
  });
}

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

export function useAudit(filters: Filters) {
  return usePages<AuditRecord>("audit", "records", filters);
}

export interface TraceLine {
  at: string;
  direction: "to-agent" | "from-agent";
  /** Absent if it was too long to keep. */
  message?: {
    id?: unknown;
    method?: string;
    error?: unknown;
    params?: { update?: { sessionUpdate?: unknown } };
  };
}

export function useTrace(id: string) {
  return useQuery({
    queryKey: ["trace", id],
    queryFn: async () => {
      const text = await (await request(`${sessionPath(id)}/trace`)).text();
      const lines = text.split("\n").filter(Boolean);
      return { text, lines: lines.map((line): TraceLine => JSON.parse(line)) };
    },
    gcTime: 0,
  });
}

type Filters = Record<string, string | undefined>;

/** No answer, or that of a proxy with nothing behind it. */
function isOutage(error: unknown): boolean {
  return error instanceof RequestFailed && [undefined, 502, 503, 504].includes(error.status);
}

function usePages<Row>(route: string, field: string, filters: Filters) {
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
