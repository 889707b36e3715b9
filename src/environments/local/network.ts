import { once } from "node:events";
import type { ClientHttp2Session } from "node:http2";
import type { Duplex } from "node:stream";
import { ignore } from "../../async/waiting.ts";
import type { EnvironmentSpec } from "../environment.ts";

/* The ways out of, and into, a network namespace that has only a loopback. Both start inside the sandbox. */

const CLOSED = "The environment has closed.";

/** A socket stays in the namespace where it was opened, whichever process then holds it. */
const handOver = (port: number) => `const server = require("node:net").createServer();
server.listen(${port}, "127.0.0.1", () => process.send("", server, () => process.exit()));`;

/** Serves HTTP/2's CONNECT on descriptor 4, which gives each connection its own flow control. */
const CONNECTOR = `const net = require("node:net");
require("node:http2").createServer().on("stream", (stream, headers) => {
  const socket = net.connect({ port: +headers[":authority"].split(":")[1], host: "127.0.0.1", allowHalfOpen: true });
  socket.on("connect", () => { stream.respond(); stream.pipe(socket).pipe(stream); });
  socket.on("error", (error) => stream.destroy(error));
  stream.on("error", () => {}).on("close", () => socket.destroySoon());
}).emit("connection", new net.Socket({ fd: 4 }));`;

/** Goes between the sandbox and the program, which gets neither channel, since it could send the gateway anything there. */
export function networkPrefix({ egressPort, acceptsConnections }: EnvironmentSpec): string[] {
  if (egressPort === undefined) return [];
  const script = `/usr/bin/env -i NODE_CHANNEL_FD=3 NODE_CHANNEL_SERIALIZATION_MODE="$NODE_CHANNEL_SERIALIZATION_MODE" \\
  "$0" -e '${handOver(egressPort)}' </dev/null >&2 || exit
unset NODE_CHANNEL_FD NODE_CHANNEL_SERIALIZATION_MODE
${acceptsConnections ? `(/usr/bin/env -i "$0" -e '${CONNECTOR}' 3>&- >/dev/null 2>&1 &)` : ""}
exec "$@" 3>&- 4>&-`;
  return ["/bin/sh", "-c", script, process.execPath];
}

/** The gateway's end of the channel to `CONNECTOR`. */
export class Connector {
  private session?: ClientHttp2Session;

  constructor(private readonly channel: Duplex) {}

  async connect(port: number): Promise<Duplex> {
    const { connect } = await import("node:http2");
    if (this.channel.destroyed) throw new Error(CLOSED);
    const createConnection = () => this.channel;
    this.session ??= connect("http://localhost", { createConnection }).on("error", ignore);
    const stream = this.session.request({ ":method": "CONNECT", ":authority": `localhost:${port}` });
    const closed = once(stream, "close").then(() => Promise.reject(new Error(CLOSED)));
    await Promise.race([once(stream, "response"), closed]);
    return stream;
  }

  close(): void {
    (this.session ?? this.channel).destroy();
  }
}
