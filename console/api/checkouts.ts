import { useQuery } from "@tanstack/react-query";
import { parsePatch } from "diff";
import type { Changes, Diff } from "../../client/checkouts.ts";
import { MINUTE } from "../../client/durations.ts";
import { read, request, sessionPath } from "./request.ts";

/** A push or a large file takes longer than other requests, and the gateway has a limit of its own. */
export const SLOW_MS = 15 * MINUTE;
/** More than this is offered as a download, and not drawn. */
const MAX_SHOWN_BYTES = 2 ** 20;

export interface Repository {
  name: string;
  verify: boolean;
  pushBranches: string[];
  forge?: string;
}

export interface Scope {
  /** Default: the whole task, as a push to `branch` would publish it. */
  turn?: number;
  branch?: string;
  /** Only this file. */
  path?: string;
  /** That of the list of changes. A patch is read again with each new one, so it is never the older of the two. */
  tree?: string;
}

export function useRepositories(): Repository[] | undefined {
  const queryFn = async () => (await read<{ repositories: Repository[] }>("/v2/repositories")).repositories;
  return useQuery({ queryKey: ["repositories"], queryFn, staleTime: MINUTE }).data;
}

export function useRepository(name: string): Repository | undefined {
  return useRepositories()?.find((each) => each.name === name);
}

export function useChanges(id: string, { turn, branch }: Scope, { isNeeded = true } = {}) {
  return useQuery({
    enabled: isNeeded,
    queryKey: ["files", id, "changes", turn, branch],
    queryFn: () =>
      read<Changes | Diff>(`${sessionPath(id)}/changes`, { query: { turn, branch }, timeout: SLOW_MS }),
    gcTime: 0,
  });
}

/** The data is null if the patch is too large to show. */
export function usePatch(id: string, scope: Scope) {
  return useQuery({
    queryKey: ["files", id, "patch", scope],
    queryFn: async () => {
      const text = await (await smallBody(await requestPatch(id, scope)))?.text();
      return text === undefined ? null : parsePatch(text);
    },
    // Each file that is opened reads it too.
    refetchOnMount: false,
    gcTime: 0,
  });
}

export function requestPatch(id: string, { turn, branch, path }: Scope): Promise<Response> {
  return request(`${sessionPath(id)}/changes`, {
    query: { turn, branch, path },
    headers: { accept: "text/x-diff" },
    timeout: SLOW_MS,
  });
}

/** Stops reading a body that is too large, and gives nothing. */
export async function smallBody({ body }: Response, most = MAX_SHOWN_BYTES): Promise<Blob | undefined> {
  const reader = body?.getReader();
  const parts: BlobPart[] = [];
  for (let size = 0; size <= most; ) {
    const part = (await reader?.read())?.value;
    if (!part) return new Blob(parts);
    parts.push(part);
    size += part.length;
  }
  await reader?.cancel();
}
