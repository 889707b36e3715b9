import type { LookupAddress } from "node:dns";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect, type LookupFunction, type OnReadOpts, type Socket } from "node:net";
import { checkServerIdentity, type PeerCertificate } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { getProxyForUrl } from "proxy-from-env";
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

/** An idle connection is dropped before the five seconds after which many servers close theirs. */
const KEEP_ALIVE = { keepAlive: true, timeout: 4000 };

const agents = new Map<string, Promise<http.Agent>>();

/** The `agent` for a request that leaves the gateway. It honours HTTPS_PROXY, HTTP_PROXY and NO_PROXY. */
export function outwardAgent(url: URL): Promise<http.Agent> {
  const proxy = proxyFor(url);
  const key = `${url.protocol}${proxy ?? ""}`;
  const agent = agents.get(key) ?? newAgent(url.protocol === "https:", proxy);
  agents.set(key, agent);
  return agent;
}

/** The proxy that the gateway's own environment names for this URL. */
export function proxyFor(url: URL): URL | undefined {
  // The library would also take ALL_PROXY, which is often SOCKS, and would speak TLS to a bare `host:port`.
  const name = url.protocol.replace(":", "_proxy");
  const proxy = process.env[name] || process.env[name.toUpperCase()];
  if (!proxy || !getProxyForUrl(url.href)) return undefined;
  return new URL(proxy.includes("://") ? proxy : `http://${proxy}`);
}

async function newAgent(isSecure: boolean, proxy: URL | undefined): Promise<http.Agent> {
  if (!proxy) return new (isSecure ? https : http).Agent(KEEP_ALIVE);
  if (!isSecure) return new (await import("http-proxy-agent")).HttpProxyAgent(proxy);
  const agent = new (await import("https-proxy-agent")).HttpsProxyAgent(proxy, KEEP_ALIVE);
  const connect = agent.connect.bind(agent);
  // By itself it would check the certificate of an IP address against "localhost".
  agent.connect = (request, options) => {
    const check = (_: string, certificate: PeerCertificate) =>
      checkServerIdentity(String(options.host), certificate);
    return connect(request, Object.assign(options, { checkServerIdentity: check }));
  };
  return agent;
}
