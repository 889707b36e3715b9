import { once } from "node:events";
import type { ServerHttp2Stream } from "node:http2";
import { connect, createServer, type Socket } from "node:net";
import { Deferred, ignore } from "../../async/waiting.ts";

/** The gateway would refuse more anyway. */
const MAX_CONNECTIONS = 1024;
const BATCH = 64;

const waiting = new Map<number, Socket>();
const unannounced: { id: number; port: number }[] = [];
/** By the id of the stream that carries each. */
const relayed = new Map<number, { socket: Socket; stream: ServerHttp2Stream }>();
let arrival = new Deferred<void>();
let lastId = 0;

export const portCalls = {
  async listen(ports: number[]): Promise<void> {
    for (const port of ports) {
      const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
        waiting.set(++lastId, socket.on("error", ignore));
        unannounced.push({ id: lastId, port });
        arrival.resolve();
      });
      server.maxConnections = MAX_CONNECTIONS;
      await once(server.listen(port, "127.0.0.1"), "listening");
      server.on("error", ignore);
    }
  },

  async accept(): Promise<typeof unannounced> {
    if (unannounced.length === 0) {
      arrival = new Deferred();
      await arrival.promise;
    }
    return unannounced.splice(0, BATCH);
  },

  hangUp(id: number): void {
    const { socket, stream } = relayed.get(id) ?? {};
    socket?.unpipe();
    stream?.end();
  },
};

export function acceptedStream(stream: ServerHttp2Stream, id: number): void {
  const socket = waiting.get(id);
  waiting.delete(id);
  if (!socket || socket.destroyed) stream.close();
  else relay(stream, socket);
}

/** Many servers listen on `localhost`, which may be either address. */
export async function portStream(stream: ServerHttp2Stream, port: number): Promise<void> {
  const dial = async (host: string) => {
    const socket = connect({ port, host, allowHalfOpen: true, noDelay: true });
    await once(socket, "connect");
    return socket.on("error", ignore);
  };
  const socket = await dial("127.0.0.1").catch((error) => dial("::1").catch(() => Promise.reject(error)));
  if (stream.destroyed) socket.destroy();
  else relay(stream, socket);
}

function relay(stream: ServerHttp2Stream, socket: Socket): void {
  const id = stream.id as number;
  relayed.set(id, { socket, stream });
  stream.respond();
  stream.pipe(socket).pipe(stream);
  socket.on("close", () => stream.resume().close());
  stream.on("close", () => {
    relayed.delete(id);
    socket.destroySoon();
  });
}
