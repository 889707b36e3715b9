import { createServer, type Server } from "node:net";
import { logIfFault } from "../../rpc/errors.ts";
import type { Hooks } from "../environment.ts";

/* The ways out of a network namespace that has only a loopback. */

/**
 * A socket stays in the namespace where it was opened, whichever process then holds it. The helper process listens on
 * each socket until it has passed it on, and serves nobody. So this script holds the program back until the helper disconnects.
 */
const handOver = (ports: number[]) => `process.on("disconnect", () => process.exit());
for (const port of ${JSON.stringify(ports)}) {
  const server = require("node:net").createServer();
  server.on("error", ({ message }) => { console.error(message); process.exit(1); });
  server.listen(port, "127.0.0.1", () => process.send("", server));
}`;

/** Shell lines that send the gateway a server for each port, on Node's IPC channel. `$0` is Node. */
export function handOverScript(ports: number[]): string {
  if (ports.length === 0) return "";
  return `/usr/bin/env -i NODE_CHANNEL_FD=3 NODE_CHANNEL_SERIALIZATION_MODE="$NODE_CHANNEL_SERIALIZATION_MODE" \\
  "$0" -e '${handOver(ports)}' </dev/null >&2 || exit
unset NODE_CHANNEL_FD NODE_CHANNEL_SERIALIZATION_MODE`;
}

/** Accepts connections on a socket that was handed over. */
export function serveOn(handle: Server, onConnection: Hooks["onConnection"]): Server {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    if (onConnection && socket.localPort) onConnection(socket.localPort, socket);
    else socket.destroy();
  });
  // A failed accept, as when descriptors run out, must not end the gateway.
  return server.on("error", logIfFault).listen(handle);
}
