import type { ContentBlock } from "@agentclientprotocol/sdk";
import { useQuery } from "@tanstack/react-query";
import { DAY } from "../../client/durations.ts";
import type { Run } from "../../client/runs.ts";
import { read, request } from "./request.ts";

/** The longest that the gateway allows, since a turn may wait for a person. */
const TIMEOUT_MS = DAY;
const FIRST_POLL_MS = 400;
const SLOWEST_POLL_MS = 5000;

interface Task {
  agents: string[];
  prompt: ContentBlock[];
  repository?: string;
  ref?: string;
}

/** The run goes on when the page is closed. */
export function startRun(task: Task): Promise<Run> {
  const json = { ...task, approvals: "wait", timeoutMs: TIMEOUT_MS };
  return read("/v2/runs", { method: "POST", headers: { prefer: "respond-async" }, json });
}

export function cancelRun(id: string): Promise<Response> {
  return request(`${runPath(id)}/cancel`, { method: "POST" });
}

/** It is read often at first, as its sessions appear. From then on they stream their own turns. */
export function useRun(id: string) {
  return useQuery({
    queryKey: ["runs", id],
    queryFn: () => read<Run>(runPath(id)),
    refetchInterval: ({ state: { data, dataUpdateCount } }) =>
      data?.state === "running" && Math.min(SLOWEST_POLL_MS, FIRST_POLL_MS * dataUpdateCount),
  });
}

function runPath(id: string): string {
  return `/v2/runs/${encodeURIComponent(id)}`;
}
