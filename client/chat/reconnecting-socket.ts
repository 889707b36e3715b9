// Node 20 has no WebSocket. For a browser, bundlers put an empty stub in its place.
import NodeWebSocket from "ws";
import { GatewayError, hasCode, unreachable } from "../error.ts";
import { backOff, Deferred, type Timeouts, withDefaults, within } from "../waiting.ts";
import { bearerProtocols, type Message } from "../wire.ts";
import { fetchJson, routeOf } from "./http.ts";
import type { ChatOptions } from "./options.ts";
import type { ConnectionState } from "./snapshot.ts";
import { LOST, Socket } from "./socket.ts";

/** Trying again cannot mend these. */
const FINAL = [
  "unauthorized",
  "forbidden",
  "unknown_agent",
  "session_not_found",
  "policy_denied",
  "path_denied",
];

interface Owner {
  /** Makes a new socket ready for use. */
  handshake(socket: Socket): Promise<void>;
  onCall(message: Message, socket: Socket): void;
  onState(): void;
}

/** Keeps a socket to the gateway open, from a first success until `close` or a refusal that is final. */
export class ReconnectingSocket {
  state: ConnectionState = "disconnected";
  error?: GatewayError;
  private readonly url: URL;
  private readonly timeouts: Required<Timeouts>;
  private socket?: Socket;
  private ready = new Deferred<Socket>();
  private life = new AbortController();

  constructor(
    private readonly options: ChatOptions,
    private readonly owner: Owner,
  ) {
    this.url = routeOf(options.url, "/acp", { agent: options.agent });
    this.timeouts = withDefaults(options);
  }

  /** Does the work on a ready socket, and again on the next if that one is lost or its gateway is leaving. */
  async run<T>(work: (socket: Socket) => Promise<T>): Promise<T> {
    if (this.state === "disconnected") this.open();
    const { signal } = this.life;
    const { offlineTimeout } = this.timeouts;
    let refusedSince: number | undefined;
    for (let refusals = 0; ; ) {
      const socket = await within(offlineTimeout, this.ready.promise, () => unreachable(this.url));
      try {
        return await work(socket);
      } catch (error) {
        if (hasCode(error, "shutting_down")) {
          refusedSince ??= Date.now();
          if (Date.now() - refusedSince > offlineTimeout) throw error;
          await backOff(refusals++, signal);
          // Behind a balancer, the next socket goes to a node that stays.
          socket.drop();
        } else if (!hasCode(error, LOST)) throw error;
        signal.throwIfAborted();
        this.onLost(socket);
      }
    }
  }

  /** All that waits fails with the reason. */
  close(reason: GatewayError): void {
    this.life.abort(reason);
    this.ready.reject(reason);
    this.socket?.close(reason);
    this.socket = undefined;
    this.enter("disconnected", hasCode(reason, "closed") ? undefined : reason);
  }

  private open(): void {
    const first = this.dial();
    this.life = new AbortController();
    this.ready = new Deferred();
    void this.keepOpen(first, this.life.signal);
    this.enter("connecting");
  }

  private async keepOpen(first: Socket, signal: AbortSignal): Promise<void> {
    for (let socket = first, failures = 0; ; socket = this.dial()) {
      const error = await this.prepare(socket);
      if (signal.aborted) return;
      if (!error) {
        failures = 0;
        this.ready.resolve(socket);
        this.enter("connected");
        await socket.lost.promise.catch(() => this.onLost(socket));
      } else if (this.state === "connecting" || FINAL.includes(error.code)) return this.close(error);
      else this.enter("reconnecting", error);
      await backOff(failures++, signal);
      if (signal.aborted) return;
    }
  }

  private async prepare(socket: Socket): Promise<GatewayError | undefined> {
    try {
      await socket.opened.promise.catch(async (error: unknown) => {
        throw hasCode(error, LOST) ? await this.whyRefused() : error;
      });
      await this.owner.handshake(socket);
      return undefined;
    } catch (error) {
      socket.drop();
      return error instanceof GatewayError ? error : new GatewayError("internal_error", String(error));
    }
  }

  /** A page is not told why an upgrade failed, so a plain request asks. */
  private async whyRefused(): Promise<GatewayError> {
    await fetchJson(routeOf(this.options.url, "/v2/me"), { token: this.options.token });
    const message = `The gateway answers, but no WebSocket to ${this.url} opens. Let any proxy pass upgrades.`;
    return new GatewayError("gateway_unreachable", message);
  }

  private onLost(socket: Socket): void {
    if (socket !== this.socket || this.state !== "connected") return;
    this.ready = new Deferred();
    this.enter("reconnecting");
  }

  private dial(): Socket {
    const { WebSocket: Native = globalThis.WebSocket ?? NodeWebSocket, token } = this.options;
    const protocols = ["acp", ...bearerProtocols(token)];
    const native = new Native(this.url.href.replace(/^http/, "ws"), protocols) as WebSocket;
    this.socket = new Socket(native, this.timeouts.silenceTimeout, this.owner.onCall);
    return this.socket;
  }

  private enter(state: ConnectionState, error?: GatewayError): void {
    if (state === this.state && error?.message === this.error?.message) return;
    this.state = state;
    this.error = error;
    this.owner.onState();
  }
}
