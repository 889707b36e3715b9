import type { Readable } from "node:stream";
import { WebSocket } from "ws";
import { type ChannelOptions, type OpenChannel, openChannel } from "../client/channel/open.ts";
import { routeOf } from "../client/chat/http.ts";
import { explained, remoteAt } from "./remote.ts";

const PATIENCE = 1000;

/** Opens the channel at a route of a session. */
export function openSessionChannel(
  address: string,
  id: string,
  route: string,
  { query, ...options }: Pick<ChannelOptions, "onData" | "onEof"> & { query?: Record<string, unknown> },
): OpenChannel {
  const { url, token } = remoteAt(address);
  const target = routeOf(url, `/v2/sessions/${encodeURIComponent(id.trim())}/${route}`, query);
  return openChannel(target, { ...options, token, WebSocket });
}

/** Waits until the channel is ready, and tells a person why if that takes long. */
export function untilReady({ ready }: OpenChannel): OpenChannel["ready"] {
  const timer = setTimeout(() => process.stderr.isTTY && console.error("Waking the session…"), PATIENCE);
  return ready.catch(explained).finally(() => clearTimeout(timer));
}

/** Sends all of the input and then its end, and reads no faster than the other side does. */
export async function sendAll(input: Readable, channel: OpenChannel): Promise<void> {
  await channel.ready;
  // The other direction of a socket stays open.
  for await (const chunk of input.iterator({ destroyOnReturn: false })) await channel.write(chunk);
  channel.send({ type: "eof" });
}
