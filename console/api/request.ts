import { savedToken } from "./token.ts";

/** The console is at `<gateway>/ui/`. */
export const GATEWAY_URL = new URL("..", location.href).href.replace(/\/$/, "");

const TIMEOUT_MS = 30_000;

export class RequestFailed extends Error {
  constructor(
    readonly status: number | undefined,
    detail: string,
  ) {
    super(detail);
  }
}

interface Options {
  method?: "POST" | "DELETE";
  query?: Record<string, string | number | undefined>;
  json?: unknown;
  token?: string;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const { method, query = {}, json, token = savedToken() } = options;
  const url = new URL(GATEWAY_URL + path);
  for (const [key, value] of Object.entries(query)) if (value) url.searchParams.set(key, String(value));
  const headers = new Headers();
  if (token) headers.set("authorization", `Bearer ${token}`);
  if (json) headers.set("content-type", "application/json");

  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(url, { method, headers, body: JSON.stringify(json), signal }).catch(() => {
    throw new RequestFailed(undefined, "The gateway does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => undefined);
  throw new RequestFailed(
    response.status,
    problem?.detail ?? `The gateway answered HTTP ${response.status}.`,
  );
}

export async function read<Body>(path: string, options?: Options): Promise<Body> {
  return (await request(path, options)).json();
}

export function failedWith(error: unknown, status: number): boolean {
  return error instanceof RequestFailed && error.status === status;
}

export function sessionPath(id: string): string {
  return `/v2/sessions/${encodeURIComponent(id)}`;
}
