import { fromHttp, unreachable } from "../error.ts";

const TIMEOUT = 30_000;

/** A route of the gateway, which may be served under a path. In a page, `base` may be relative. */
export function routeOf(base: string, path: string, query: Record<string, unknown> = {}): URL {
  const url = parse(base);
  url.pathname = url.pathname.replace(/\/*$/, path);
  url.hash = url.search = "";
  for (const [key, value] of Object.entries(query))
    if (value !== undefined) url.searchParams.set(key, String(value));
  return url;
}

export interface FetchOptions {
  method?: string;
  token?: string;
  json?: unknown;
  accept?: string;
  headers?: Record<string, string>;
  /** Default: 30 s. With null there is no time limit. */
  signal?: AbortSignal | null;
}

/** A refusal, or a gateway that is not there, is thrown as a `GatewayError`. */
export async function fetchOk(url: URL, options: FetchOptions): Promise<Response> {
  const { method, token, json, accept = "application/json", signal = AbortSignal.timeout(TIMEOUT) } = options;
  const headers = {
    accept,
    ...options.headers,
    ...(token && { authorization: `Bearer ${token}` }),
    ...(json !== undefined && { "content-type": "application/json" }),
  };
  const response = await fetch(url, { method, headers, body: JSON.stringify(json), signal }).catch(
    () => undefined,
  );
  if (response?.ok) return response;
  throw response ? await fromHttp(response) : unreachable(url);
}

/** Undefined for an answer with no content. */
export async function fetchJson<Body>(url: URL, options: FetchOptions): Promise<Body> {
  const response = await fetchOk(url, options);
  return response.status === 204
    ? (undefined as Body)
    : response.json().catch(() => Promise.reject(unreachable(url)));
}

function parse(base: string): URL {
  const address = String(base).replace(/^ws/i, "http");
  const page = globalThis.location?.href;
  const url = URL.canParse(address, page) ? new URL(address, page) : undefined;
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new TypeError(`"${base}" is not a gateway's address. Give one such as http://127.0.0.1:2468.`);
}
