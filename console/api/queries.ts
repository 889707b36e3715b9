import { type Query, QueryCache, QueryClient, useQuery } from "@tanstack/react-query";
import type { Agent } from "../../client/agents.ts";
import type { Run } from "../../client/runs.ts";
import type { Me } from "../../client/tokens.ts";
import { failedWith, RequestFailed, read } from "./request.ts";
import { markSignedIn } from "./token.ts";

export const POLL_MS = 2000;
/** For routes that count toward `requestsPerMinute`, which an open tab must not use up. */
export const METERED_POLL_MS = 10_000;
const ME_POLL_MS = 10_000;
const SAMPLES_KEPT = 150;

export const queryClient: QueryClient = new QueryClient({
  // The gateway may be on this machine, where being offline does not matter.
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
  queryCache: new QueryCache({
    // A token that has expired or been revoked leads back to the sign-in. A 403 may come of a lost role.
    onError: (error) => {
      if (isRefusal(error) && !isRefusal(queryClient.getQueryState(["me"])?.error)) refresh("me");
    },
    // The agents are polled on every page. When they answer again, so will what found the gateway away.
    onSuccess: (_, { queryKey }) => {
      if (queryKey[0] === "agents")
        queryClient.refetchQueries({ type: "active", predicate: ({ state }) => isOutage(state.error) });
    },
  }),
});

type Topic = "me" | "sessions" | "approvals" | "files" | "usage" | "runs";

export function refresh(...topics: Topic[]): Promise<void> {
  return readAgain(({ queryKey }) => topics.includes(queryKey[0] as Topic));
}

/** What a turn can outdate. A page may show many sessions, and the others' changes and runs are left alone. */
export function refreshAfterTurn(sessionId: string | undefined): Promise<void> {
  return readAgain(({ queryKey: [topic, id], state }) => {
    if (topic === "files") return id === sessionId;
    if (topic === "runs") return (state.data as Run | undefined)?.state === "running";
    return topic === "sessions" || topic === "usage";
  });
}

async function readAgain(predicate: (query: Query) => boolean): Promise<void> {
  // A first load that is under way would be joined and not repeated, though its answer may be from before.
  await queryClient.cancelQueries({ predicate, type: "active" });
  await queryClient.invalidateQueries({ predicate });
}

/** It is asked again and again, since a role can change while the tab is open. */
export function useMe() {
  const queryKey = ["me"];
  return useQuery({
    queryKey,
    queryFn: async () => {
      const me = await read<Me>("/v2/me");
      markSignedIn(me.name);
      if (queryClient.getQueryData<Me>(queryKey)?.admin === !me.admin) readAllAgain();
      return me;
    },
    staleTime: ME_POLL_MS,
    // Each refusal is audited as a failed sign-in, so the first ends the asking.
    refetchInterval: ({ state }) => !isRefusal(state.error) && ME_POLL_MS,
    refetchOnWindowFocus: ({ state }) => !isRefusal(state.error),
    refetchOnReconnect: false,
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

/** What a user may see goes by their role. */
function readAllAgain(): void {
  queryClient.removeQueries({ type: "inactive" });
  queryClient.invalidateQueries({ predicate: ({ queryKey }) => queryKey[0] !== "me" });
}

function isRefusal(error: unknown): boolean {
  return failedWith(error, 401) || failedWith(error, 403);
}

/** No answer, or that of a proxy with nothing behind it. */
function isOutage(error: unknown): boolean {
  return error instanceof RequestFailed && [undefined, 502, 503, 504].includes(error.status);
}
