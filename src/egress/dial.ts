import type { LookupAddress } from "node:dns";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect, type LookupFunction, type OnReadOpts, type Socket } from "node:net";
import { urlToHttpOptions } from "node:url";
import { ignore } from "../async/waiting.ts";
import type { Host } from "../config/host.ts";

/** Node's own 250 ms gives up on a distant host's first address for a second one that may not be routed. */
const ATTEMPT_TIMEOUT = 2000;

/** Connects to the addresses that were checked, and looks nothing up. */
export async function dial(
  addresses: LookupAddress[],
  port: number,
  signal: AbortSignal,
  onread?: OnReadOpts,
): Promise<Socket> {
  if (addresses.length === 0) throw new Error("its name has no address");
  const lookup: LookupFunction = (_name, _options, answer) => process.nextTick(answer, null, addresses);
  const socket = connect({
    host: "checked",
    port,
    lookup,
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: ATTEMPT_TIMEOUT,
    noDelay: true,
    allowHalfOpen: true,
    onread,
    signal,
  });
  await once(socket.on("error", ignore), "connect");
  return socket;
}

/** Has the gateway's own proxy open a tunnel. */
export async function dialThrough(proxy: URL, { name, port }: Host, signal: AbortSignal): Promise<Socket> {
  const { auth, ...server } = urlToHttpOptions(proxy);
  const path = `${name}:${port}`;
  const login = auth && { "proxy-authorization": `Basic ${Buffer.from(auth).toString("base64")}` };
  const options = {
    ...server,
    method: "CONNECT",
    path,
    headers: { host: path, ...login },
    agent: false,
    signal,
  };
  // Node would check the proxy's certificate against the Host header.
  const request =
    proxy.protocol === "https:"
      ? https.request({ ...options, servername: proxy.hostname })
      : http.request(options);
  const [{ statusCode }, socket, head] = await once(request.end(), "connect");
  if (statusCode !== 200) {
    socket.destroy();
    throw new Error(`the gateway's own proxy answered ${statusCode}`);
  }
  socket.unshift(head);
  return socket;
}
