import { once } from "node:events";
import { request as httpRequest, type IncomingMessage, type ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { type Host, hostOf, parseHost } from "../config/host.ts";
import type { Connection } from "../environments/environment.ts";
import { messageOf } from "../rpc/errors.ts";
import type { Pacer } from "../users/pacer.ts";
import { dial, dialThrough, outwardAgent, proxyFor } from "./dial.ts";
import { type Dialer, HostGate, HostRefused, type NetworkContext } from "./host-gate.ts";
import { refuseRequest, refuseTunnel } from "./listener.ts";
import { relay, relayOnRead } from "./relay.ts";

const DIAL_TIMEOUT = 30_000;
const KEEP_ALIVE = 60_000;
const NO_ANSWER = `no answer in ${DIAL_TIMEOUT / 1000} s`;
/** Charged to the user's pacer, as the bytes of JSON that take about as long. */
const CONNECTION_COST = 32 * 1024;
const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|upgrade|expect|host)$/i;
const MALFORMED = "Send this proxy CONNECT host:port, or a request for a whole http:// URL.";

/** Carries a worker's connections to the hosts that the policy allows. It reads no TLS. */
export class ForwardProxy {
  private readonly gate: HostGate;
  private readonly pacer: Pacer;

  constructor(context: NetworkContext, dialer: Dialer) {
    this.gate = new HostGate(context, dialer);
    this.pacer = dialer.share.pacer;
  }

  async connect(request: IncomingMessage, near: Socket, head: Buffer): Promise<void> {
    const host = parseHost(request.url ?? "");
    if (!host) return refuseTunnel(near, 400, MALFORMED);
    const stop = new AbortController();
    // Until the tunnel is open, a program that has shut its side has given up.
    const giveUp = () => near.destroy();
    near.once("end", giveUp).once("close", () => stop.abort());
    try {
      // Some clients tunnel plain HTTP too.
      const proxy = proxyFor(new URL(`${host.port === 80 ? "http" : "https"}://${host.name}:${host.port}`));
      const addresses = await this.admit(host, proxy, stop.signal);
      const { signal } = stop;
      const far = await inTime(
        stop,
        proxy
          ? dialThrough(proxy, host, signal)
          : dial(addresses, host.port, signal, relayOnRead(near, this.pacer)),
      );
      near.off("end", giveUp).once("close", () => far.destroy());
      far.on("error", giveUp).once("close", () => near.destroySoon());
      near.write("HTTP/1.1 200 Connection Established\r\n\r\n");
      far.write(head);
      relay(near, far, this.pacer);
      // With `onread`, only the end is left to pass on.
      relay(far, near, this.pacer);
    } catch (error) {
      refuseTunnel(near, ...failureOf(error, host));
    }
  }

  async request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [, origin = "", path = ""] = /^(http:\/\/[^/?#]+)(.*)$/i.exec(request.url ?? "") ?? [];
    const url = URL.canParse(origin) ? new URL(origin) : undefined;
    const host = url && hostOf(url);
    if (!host) return refuseRequest(response, 400, MALFORMED);
    const stop = new AbortController();
    const { signal } = stop;
    response.once("close", () => stop.abort());
    try {
      const proxy = proxyFor(url);
      const addresses = await this.admit(host, proxy, signal);
      const socket = proxy ? undefined : await inTime(stop, dial(addresses, host.port, signal));
      const outgoing = httpRequest({
        ...(socket ? { createConnection: () => socket } : { agent: await outwardAgent(url) }),
        method: request.method,
        port: host.port,
        // The gateway's own proxy would read `//other.example/` as a host, were it not for the origin.
        path: (proxy ? url.origin : "") + path.replace(/^\/?/, "/"),
        // The worker's own Host could name another site on the same server.
        headers: { ...endToEnd(request), host: url.host },
        signal,
      });
      outgoing.on("error", () => response.headersSent && response.destroy());
      relay(request, outgoing, this.pacer);
      const [answer]: IncomingMessage[] = await once(outgoing, "response");
      if (!answer) return;
      answer.on("error", () => response.destroy());
      response.writeHead(answer.statusCode ?? 502, endToEnd(answer)).flushHeaders();
      relay(answer, response, this.pacer);
    } catch (error) {
      refuseRequest(response, ...failureOf(error, host));
    }
  }

  /** Carries a connection to the host that the config names at this key. Its protocol is unknown, so a failure only closes it. */
  async carry(near: Connection, host: Host, key: string): Promise<void> {
    const stop = new AbortController();
    const { signal } = stop;
    near.once("close", () => stop.abort());
    try {
      await this.pacer.admit(CONNECTION_COST);
      const addresses = await this.gate.admitNamed(host, key, signal);
      const far = await inTime(stop, dial(addresses, host.port, signal, relayOnRead(near, this.pacer)));
      // A database's client keeps its connections for hours, and a firewall drops those that are silent.
      far.setKeepAlive(true, KEEP_ALIVE);
      far.on("error", () => near.destroy()).once("close", () => near.destroySoon());
      relay(near, far, this.pacer);
      relay(far, near, this.pacer);
    } catch {
      near.destroy();
    }
  }

  private async admit(host: Host, proxy: URL | undefined, signal: AbortSignal) {
    await this.pacer.admit(CONNECTION_COST);
    return this.gate.admit(host, proxy !== undefined, signal);
  }
}

async function inTime(stop: AbortController, dialing: Promise<Socket>): Promise<Socket> {
  using _timer = setTimeout(() => stop.abort(new Error(NO_ANSWER)), DIAL_TIMEOUT);
  return await dialing;
}

function endToEnd({ headers }: IncomingMessage) {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name)));
}

function failureOf(error: unknown, { name, port }: Host): [status: number, text: string] {
  if (error instanceof HostRefused) return [403, error.message];
  const { cause, code } = error as NodeJS.ErrnoException;
  return [
    502,
    `acp-gateway could not reach ${name}:${port}: ${cause ? messageOf(cause) : (code ?? messageOf(error))}.`,
  ];
}
