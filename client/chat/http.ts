import { fromHttp, GatewayError, unreachable } from "../error.ts";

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

export async function getJson(url: URL, token: string | undefined): Promise<unknown> {
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  try {
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT) });
    if (response.ok) return await response.json();
    throw await fromHttp(response);
  } catch (error) {
    throw error instanceof GatewayError ? error : unreachable(url);
  }
}

function parse(base: string): URL {
  const address = String(base).replace(/^ws/i, "http");
  const page = globalThis.location?.href;
  const url = URL.canParse(address, page) ? new URL(address, page) : undefined;
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new TypeError(`"${base}" is not a gateway's address. Give one such as http://127.0.0.1:2468.`);
}
