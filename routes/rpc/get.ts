import { Problem } from "../problem.ts";
import { EventStream } from "./event-stream.ts";
import type { RpcExchange } from "./naming.ts";
import { PAIRING_TIMEOUT } from "./pairing.ts";

/** A client that starts again under its old id sends its GET this little ahead of its `initialize`. */
const RESTART_WINDOW = 250;

export async function get({ gateway, pairings, name, request, reply }: RpcExchange): Promise<void> {
  if (!/text\/event-stream|text\/\*|\*\/\*/.test(request.headers.accept ?? "*/*")) {
    throw new Problem(406, "This is an event stream. Send Accept: text/event-stream.");
  }
  const lastEventId = request.headers["last-event-id"] || undefined;
  const position = positionOf(lastEventId);
  const { streams, cluster, users } = gateway;
  const { user, ip, bearer } = request;
  const pairing = name === undefined ? pairings.get(user.name, ip) : pairings.peek(user.name, ip);
  const isResume = lastEventId !== undefined;
  const findNamed = async (name: string) => {
    const known = await streams.find(user, name);
    if (known && (isResume || !known.wasEverOpen)) return known;
    // In a cluster, the forwarding hook has already waited for the `initialize`.
    if (!known && cluster) return undefined;
    return (await streams.next(user, name, known ? RESTART_WINDOW : PAIRING_TIMEOUT)) ?? known;
  };
  const stream = await (name === undefined ? pairing?.forGet(isResume) : findNamed(name));
  // A reload may have come during that wait.
  if (users !== gateway.users && (await bearer.isRevoked()))
    throw new Problem(401, "The token has been removed. Send a valid one as Authorization: Bearer <token>.");
  if (!stream || stream.connection.state === "closed")
    throw new Problem(404, "There is no such connection. Send initialize to open one.");
  pairing?.release(stream);
  if (stream.isOpen && !(isResume && stream.hasIssued(position))) {
    throw new Problem(
      409,
      "This connection has a stream. To replace it, send the Last-Event-ID that it last gave you.",
    );
  }
  const sink = new EventStream(reply);
  const stopWatching = bearer.whileTokenHolds(stream.connection, () => {
    stream.onStreamClosed(sink);
    sink.end();
  });
  sink.response.on("drain", () => stream.connection.outbox.drained(sink));
  sink.onClose(() => {
    stopWatching();
    stream.onStreamClosed(sink);
  });
  stream.open(sink, position);
}

/** NaN, from which no stream can resume, for what cannot be an event's id. */
function positionOf(lastEventId: string | string[] = "0"): number {
  return /^\d+$/.test(String(lastEventId)) ? Number(lastEventId) : Number.NaN;
}
