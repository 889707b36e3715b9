import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { Balance, PullRequestTotals, Usage } from "../../client/usage.ts";
import { read } from "./request.ts";

const POLL_MS = 30_000;

export type Group = "user" | "agent" | "model" | "repository";

/** What one user, agent, model or repository used on one day. */
export type DailyUsage = Usage & { day: string; name: string };

/** In UTC. `until` is not included. */
export type Dates = { since: string; until: string };

export function useDailyUsage(group: Group, dates: Dates) {
  type Row = Usage & Record<Group, string | null> & { day: string };
  return useQuery({
    queryKey: ["usage", group, dates],
    queryFn: async (): Promise<DailyUsage[]> => {
      const { rows } = await read<{ rows: Row[] }>("/v2/usage", {
        query: { groupBy: `day,${group}`, ...dates },
      });
      return rows.map((row) => ({ ...row, name: row[group] ?? "No repository" }));
    },
    placeholderData: keepPreviousData,
    refetchInterval: POLL_MS,
  });
}

export function usePullRequestTotals(dates: Dates) {
  // The totals cover them all, however few are listed.
  const query = { ...dates, limit: 1 };
  const queryFn = async () =>
    (await read<{ agents: PullRequestTotals[] }>("/v2/usage/pull-requests", { query })).agents;
  return useQuery({ queryKey: ["usage", "pull-requests", dates], queryFn, refetchInterval: POLL_MS });
}

export function useSessionUsage(sessionId: string): Usage | undefined {
  const queryFn = () => read<{ rows: Usage[] }>("/v2/usage", { query: { groupBy: "session", sessionId } });
  return useQuery({ queryKey: ["usage", sessionId], queryFn }).data?.rows[0];
}

export function useBudgets() {
  const queryFn = async () => (await read<{ budgets: Balance[] }>("/v2/budgets")).budgets;
  return useQuery({ queryKey: ["usage", "budgets"], queryFn, refetchInterval: POLL_MS });
}
