import { type Timeouts, withDefaults } from "../waiting.ts";
import { CONNECTION_HEADER, uniqueId } from "../wire.ts";
import { Exchange } from "./exchange.ts";

/**
 * A `fetch` for one `AcpHttpClient`. It gives the client its own connection id, carries its stream and
 * its requests through network faults and restarts, and ends with a JSON-RPC error any request that it cannot.
 */
export function gatewayFetch(timeouts: Timeouts = {}): typeof fetch {
  const id = uniqueId();
  const exchange = new Exchange(withDefaults(timeouts));
  return async (input, init = {}) => {
    if (input instanceof Request) return fetch(input, init);
    const headers = new Headers(init.headers);
    if (!headers.has(CONNECTION_HEADER)) headers.set(CONNECTION_HEADER, id);
    const target = { url: new URL(input, globalThis.location?.href), headers };
    const { method = "GET", body, signal } = init;
    if (method === "POST" && typeof body === "string") return exchange.post(target, JSON.parse(body));
    if (method === "GET" && headers.get("accept") === "text/event-stream")
      return exchange.listen(target, signal);
    // The owner gives up its stream before it disconnects, so this is a second client's.
    if (method === "DELETE" && exchange.isInUse) return new Response(null, { status: 204 });
    return fetch(input, { ...init, headers });
  };
}
