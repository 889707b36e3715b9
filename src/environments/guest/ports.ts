import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { ignore } from "../../async/waiting.ts";
import { dialLoopback } from "../local/loopback.ts";
import type { Channel } from "./channel.ts";
import type { Multiplexer } from "./multiplexer.ts";

/** For all ports together. The gateway would refuse more anyway. */
const MAX_ACCEPTED = 1024;

const dialled = new Map<number, Socket>();
let accepted = 0;

export const portCalls = (gateway: Multiplexer) => ({
  async listen(ports: number[]): Promise<void> {
    for (const port of ports) {
      const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
        if (accepted >= MAX_ACCEPTED) return void socket.destroy();
        accepted++;
        relay(
          socket.on("error", ignore),
          gateway.open(String(port)).once("close", () => accepted--),
        );
      });
      await once(server.listen(port, "127.0.0.1"), "listening");
      server.on("error", ignore);
    }
  },

  async dial(id: number, port: number): Promise<void> {
    dialled.set(id, (await dialLoopback(port)).on("error", ignore));
  },
});

export function attachSocket(channel: Channel, id: number): void {
  const socket = dialled.get(id);
  dialled.delete(id);
  if (!socket || socket.destroyed) channel.destroy();
  else relay(socket, channel);
}

function relay(socket: Socket, channel: Channel): void {
  channel.on("error", ignore).pipe(socket).pipe(channel);
  socket.on("close", () => channel.resume().destroySoon());
  channel.on("close", () => socket.destroySoon());
}
