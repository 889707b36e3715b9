import { useQuery } from "@tanstack/react-query";
import type { AuditRecord } from "../../client/audit.ts";
import type { Approval } from "../../client/sessions.ts";
import { POLL_MS, queryClient, refresh } from "./queries.ts";
import { read } from "./request.ts";

export function useApprovals() {
  return useQuery({
    queryKey: ["approvals"],
    queryFn: async () => (await read<{ approvals: Approval[] }>("/v2/approvals")).approvals,
    refetchInterval: POLL_MS,
    // The tab's title counts them.
    refetchIntervalInBackground: true,
  });
}

/** Takes a request off the list ahead of the next poll. */
export function dropApproval(sessionId: string | undefined, toolCallId: string | undefined): void {
  queryClient.setQueryData<Approval[]>(["approvals"], (approvals) =>
    approvals?.filter((each) => each.sessionId !== sessionId || each.toolCall.toolCallId !== toolCallId),
  );
  refresh("approvals");
}

/** Who decided a request that no longer waits. Its record can follow a moment later. */
export function useOutcome({ id, sessionId, askedAt, toolCall }: Approval, hasEnded: boolean) {
  return useQuery({
    queryKey: ["outcome", id],
    queryFn: async () => {
      const { records } = await read<{ records: AuditRecord[] }>("/v2/audit", {
        query: { sessionId, since: askedAt },
      });
      const record = records.findLast(
        ({ decision, subject }) => decision !== "ask" && subject.toolCallId === toolCall.toolCallId,
      );
      if (!record) throw new Error("The audit has no such decision.");
      return record;
    },
    enabled: hasEnded && !document.hidden,
    retry: 2,
    staleTime: Infinity,
  });
}
