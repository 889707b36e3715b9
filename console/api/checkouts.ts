import { useQuery } from "@tanstack/react-query";
import { parsePatch } from "diff";
import type { Changes, Diff } from "../../client/checkouts.ts";
import { MINUTE } from "../../client/durations.ts";
import type { Listing } from "../../client/sessions.ts";
import { read, request, sessionPath } from "./request.ts";

/** A push or a large file takes longer than other requests, and the gateway has a limit of its own. */
export const SLOW_MS = 15 * MINUTE;
/** More than this is offered as a download, and not drawn. */
const MAX_SHOWN_BYTES = 2 ** 20;

export interface Repository {
  name: string;
  verify: boolean;
  pushBranches: string[];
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

export function useChanges(id: string, { turn, branch }: Scope) {
  return useQuery({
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

type Found =
  | ({ type: "folder" } & Listing)
  /** It has no `text` if it is binary, or too large to show. */
  | { type: "file"; text?: string };

export function useFileOrFolder(id: string, names: string[]) {
  return useQuery({
    queryKey: ["files", id, "path", names],
    queryFn: async (): Promise<Found> => {
      const response = await request(filePath(id, names));
      if (response.headers.get("content-type")?.includes("json"))
        return { type: "folder", ...(await response.json()) };
      const text = await (await smallBody(response))?.text();
      return { type: "file", text: text?.includes("\0") ? undefined : text };
    },
    gcTime: 0,
  });
}

export function filePath(id: string, names: string[]): string {
  return `${sessionPath(id)}/files/${names.map(encodeURIComponent).join("/")}`;
}

/** Stops reading a body that is too large, and gives nothing. */
async function smallBody({ body }: Response): Promise<Blob | undefined> {
  const reader = body?.getReader();
  const parts: BlobPart[] = [];
  for (let size = 0; size <= MAX_SHOWN_BYTES; ) {
    const part = (await reader?.read())?.value;
    if (!part) return new Blob(parts);
    parts.push(part);
    size += part.length;
  }
  await reader?.cancel();
}
