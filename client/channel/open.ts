import { fetchOk } from "../chat/http.ts";
import { LOST } from "../chat/socket.ts";
import { GatewayError } from "../error.ts";
import { Deferred } from "../waiting.ts";
import { bearerProtocols } from "../wire.ts";
import { CHANNEL_PROTOCOL, Channel, type Control, type Receiver } from "./channel.ts";

/** The gateway beats this often. Beats are counted, as a background tab's timers run late. */
const BEAT_INTERVAL = 15_000;
const MAX_QUIET_BEATS = 3;

type Native = WebSocket & { terminate?(): void };
type Message<Type> = Extract<Control, { type: Type }>;

export interface ChannelOptions extends Partial<Pick<Receiver, "onData">> {
  token?: string;
  WebSocket?: new (url: string, protocols: string[]) => unknown;
  onEof?(): void;
}

export interface OpenChannel extends Pick<Channel, "send" | "write"> {
  /** Both reject with a `GatewayError` if the channel is refused, ended by the gateway, or lost. */
  ready: Promise<Message<"ready">>;
  done: Promise<Message<"done">>;
  close(): void;
}

/** The client's end of the channel at this route. */
export function openChannel(url: URL, options: ChannelOptions): OpenChannel {
  const { token, WebSocket: Native = globalThis.WebSocket, onData = (_, done) => done(), onEof } = options;
  const protocols = [CHANNEL_PROTOCOL, ...bearerProtocols(token)];
  const socket = new Native(url.href.replace(/^http/, "ws"), protocols) as Native;
  socket.binaryType = "arraybuffer";
  const ready = new Deferred<Message<"ready">>();
  const done = new Deferred<Message<"done">>();
  let hasOpened = false;
  let quietBeats = 0;

  const end = (error: unknown) => {
    clearInterval(pulse);
    ready.reject(error);
    done.reject(error);
    socket.close();
  };
  const pulse = setInterval(() => {
    if (++quietBeats <= MAX_QUIET_BEATS) return;
    end(lost());
    socket.terminate?.();
  }, BEAT_INTERVAL);

  const channel = new Channel((message) => socket.readyState === socket.OPEN && socket.send(message), {
    onData,
    onControl(message) {
      if (message.type === "ready") {
        ready.resolve(message);
        channel.start();
      } else if (message.type === "eof") onEof?.();
      else if (message.type === "done") done.resolve(message);
      else if (message.type === "error") end(new GatewayError(message.code, message.message));
    },
  });
  socket.addEventListener("open", () => {
    hasOpened = true;
  });
  socket.addEventListener("message", ({ data }: MessageEvent<string | ArrayBuffer>) => {
    quietBeats = 0;
    try {
      channel.receive(typeof data === "string" ? data : new Uint8Array(data));
    } catch (error) {
      end(error);
    }
  });
  // A close follows, and `ws` throws an error that has no listener.
  socket.addEventListener("error", () => {});
  let isWanted = true;
  socket.addEventListener("close", async () =>
    end(hasOpened || !isWanted ? lost() : await whyRefused(url, token)),
  );

  return {
    ready: ready.promise,
    done: done.promise,
    send: (message) => channel.send(message),
    write: (bytes) => channel.write(bytes),
    close() {
      isWanted = false;
      end(new GatewayError("request_cancelled", "The channel was closed."));
    },
  };
}

/** A browser does not show the answer to a handshake that failed, but a plain request gets the same one. */
function whyRefused(url: URL, token: string | undefined): Promise<unknown> {
  return fetchOk(url, { token }).then(lost, (error: unknown) => error);
}

function lost(): GatewayError {
  return new GatewayError(LOST, "The connection to the gateway was lost.");
}
