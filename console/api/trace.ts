import { useQuery } from "@tanstack/react-query";
import { request, sessionPath } from "./request.ts";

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

/** It stands where messages are missing. */
export interface TraceGap {
  gap: "trimmed" | "skipped";
  note: string;
}

export function useTrace(id: string) {
  return useQuery({
    queryKey: ["trace", id],
    queryFn: async () => {
      const text = await (await request(`${sessionPath(id)}/trace`)).text();
      const lines = text.split("\n").filter(Boolean);
      return { text, lines: lines.map((line): TraceLine | TraceGap => JSON.parse(line)) };
    },
    gcTime: 0,
  });
}
