import type { FastifyReply } from "fastify";
import type { Connection } from "../../src/connections/connection.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Problem } from "../problem.ts";
import { onRevoked } from "../revocation.ts";
import { EventStream } from "./event-stream.ts";
import { nameIn, type RpcRequest } from "./naming.ts";
import { MOMENT, type Rooms } from "./unnamed.ts";

/** A client that starts again under its old id sends its GET this little ahead of its `initialize`. */
const RESTART_WINDOW = 250;

export async function stream(
  gateway: Gateway,
  rooms: Rooms,
  request: RpcRequest,
  reply: FastifyReply,
): Promise<void> {
  const name = nameIn(request);
  if (!/text\/event-stream|text\/\*|\*\/\*/.test(request.headers.accept ?? "*/*")) {
    throw new Problem(406, "This is an event stream. Send Accept: text/event-stream.");
  }
  const lastEventId = request.headers["last-event-id"] || undefined;
  const position = positionOf(lastEventId);
  const { users } = gateway;
  const room =
    name === undefined ? rooms.get(request.user.name, request.ip) : rooms.peek(request.user.name, request.ip);
  const isResume = lastEventId !== undefined;
  const connection = await (name === undefined
    ? room?.stream(isResume)
    : findNamed(gateway, request, name, isResume));
  // A reload may have come during that wait.
  if (
    users !== gateway.users &&
    (await gateway.users.authenticate(request.token))?.name !== request.user.name
  )
    throw new Problem(401, "The token has been removed. Send a valid one as Authorization: Bearer <token>.");
  if (!connection || connection.isClosed)
    throw new Problem(404, "There is no such connection. Send initialize to open one.");
  room?.release(connection);
  const { outbox } = connection;
  if (outbox.hasStream && !(isResume && connection.hasIssued(position))) {
    throw new Problem(
      409,
      "This connection has a stream. To replace it, send the Last-Event-ID that it last gave you.",
    );
  }
  const sink = new EventStream(reply);
  const stopWatching = onRevoked(gateway, request, () => {
    connection.onStreamClosed(sink);
    sink.end();
  });
  sink.response.on("drain", () => outbox.drained(sink));
  sink.onClose(() => {
    stopWatching();
    connection.onStreamClosed(sink);
  });
  connection.openStream(sink, position);
}

/** NaN, from which no stream can resume, for what cannot be an event's id. */
function positionOf(lastEventId: string | string[] = "0"): number {
  return /^\d+$/.test(String(lastEventId)) ? Number(lastEventId) : Number.NaN;
}

async function findNamed(
  { connections, cluster }: Gateway,
  { user }: RpcRequest,
  name: string,
  isResume: boolean,
): Promise<Connection | undefined> {
  const known = await connections.find(user, name);
  // Among nodes, the wait for a connection that is not known yet is over already.
  if (known ? isResume || !known.hadStream : cluster) return known;
  return (await connections.awaitNamed(user, name, known ? RESTART_WINDOW : MOMENT)) ?? known;
}
