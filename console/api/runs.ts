import { useQuery } from "@tanstack/react-query";
import type { Run, Schedule } from "../../client/runs.ts";
import { type Filters, usePages } from "./pages.ts";
import { METERED_POLL_MS } from "./queries.ts";
import { read, request } from "./request.ts";

const FIRST_POLL_MS = 400;
const SLOWEST_POLL_MS = 5000;

export function cancelRun(id: string): Promise<Response> {
  return request(`${runPath(id)}/cancel`, { method: "POST" });
}

export function retryRun(id: string): Promise<Run> {
  return read(`${runPath(id)}/retry`, { method: "POST" });
}

export function deleteRun(id: string): Promise<Response> {
  return request(runPath(id), { method: "DELETE" });
}

export function useRuns(filters: Filters) {
  return usePages<Run>("runs", "runs", filters);
}

export function useSchedules() {
  return useQuery({
    queryKey: ["runs", "schedules"],
    queryFn: async () => (await read<{ schedules: Schedule[] }>("/v2/schedules")).schedules,
    refetchInterval: METERED_POLL_MS,
  });
}

export function fireSchedule(name: string): Promise<Response> {
  return request(`/v2/schedules/${encodeURIComponent(name)}/fire`, { method: "POST" });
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
