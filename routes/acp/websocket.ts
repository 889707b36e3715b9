import type { Socket } from "node:net";
import type { FastifyRequest } from "fastify";
import type { WebSocket } from "ws";
import { ACP } from "../../client/methods.ts";
import type { Connection } from "../../src/connections/connection.ts";
import type { Connections } from "../../src/connections/connections.ts";
import { SINK_BYTES, type Sink } from "../../src/connections/outbox.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import { costOf } from "../../src/rpc/limits.ts";
import { errorText, isRequest, type Message } from "../../src/rpc/message.ts";
import { agentInQuery, Malformed, Refused, readMessage } from "../read-message.ts";

const PING_INTERVAL = 15_000;
/** Charged to the user's pacer, as the bytes of JSON that take about as long. */
const MESSAGE_COST = 1024;
const CLOSE_CODES = { protocolError: 1002, tooBig: 1009, tryAgainLater: 1013 };

/** Call it before the handshake, so that a refusal is still an HTTP error. The connection ends with the socket. */
export function openForSocket(connections: Connections, request: FastifyRequest): Connection {
  const { user, bearer, share, socket } = request;
  const connection = connections.open({ user, agent: agentInQuery(request) });
  const close = () => connection.close();
  const stopWatching = bearer.whileTokenHolds(connection, close, () => connection.expire());
  socket.once("close", () => {
    stopWatching();
    // After the messages that wait their turn.
    share.pacer.run(close);
  });
  return connection;
}

/** The WebSocket form of `/acp`: each frame is one message, in both directions. */
export class SocketSink implements Sink {
  private readonly raw: Socket;
  private hasSentInitialize = false;

  constructor(
    private readonly connection: Connection,
    private readonly socket: WebSocket,
    { raw, share }: FastifyRequest,
    idleTimeout: number,
  ) {
    this.raw = raw.socket;
    const arriving = share.incoming.reserve();
    this.raw.prependListener("data", ({ length }: Buffer) => {
      if (arriving.resize(arriving.bytes + length)) return;
      socket.close(
        CLOSE_CODES.tryAgainLater,
        "Your open requests fill your share of memory. Send less at once.",
      );
      socket.terminate();
    });
    socket.on("message", (data) => {
      const isDone = share.pacer.run(() => {
        const text = data.toString();
        share.pacer.spend(MESSAGE_COST + costOf(text));
        arriving.set(0);
        socket.resume();
        this.read(text);
      });
      if (!isDone) socket.pause();
    });
    this.raw.on("drain", () => connection.outbox.drained(this)).on("close", () => arriving.release());
    this.keepAlive(Math.min(PING_INTERVAL, idleTimeout));
    connection.openStream(this);
  }

  write(messages: string[]): boolean {
    // One system call for all of them.
    this.raw.cork();
    for (const message of messages) this.socket.send(message);
    this.raw.uncork();
    return this.raw.writableLength < SINK_BYTES;
  }

  end(): void {
    this.socket.close();
  }

  private read(text: string): void {
    const { outbox } = this.connection;
    try {
      const message = readMessage(text);
      if (message instanceof Refused) outbox.addNote(errorText(message.id, message.refusal));
      else this.receive(message);
    } catch (error) {
      if (error instanceof Malformed)
        outbox.addNote(errorText(null, { code: error.code, message: error.message }));
      else if (error instanceof Refusal) outbox.addNote(errorText(null, error));
      else this.socket.close(CLOSE_CODES.tooBig, "JSON too complex");
    }
  }

  private receive(message: Message): void {
    const { connection } = this;
    const isInitialize = isRequest(message) && message.method === ACP.initialize;
    if (isInitialize || this.hasSentInitialize) connection.receive(message);
    else if (message.method !== undefined)
      this.socket.close(CLOSE_CODES.protocolError, "First message must be initialize");
    this.hasSentInitialize ||= isInitialize;
  }

  private keepAlive(interval: number): void {
    let lastRead = -1;
    const pinger = setInterval(() => {
      // Any byte counts, since a pong waits behind a large upload.
      if (this.raw.bytesRead === lastRead) this.socket.terminate();
      else this.socket.ping();
      lastRead = this.raw.bytesRead;
    }, interval);
    this.socket.on("close", () => clearInterval(pinger));
  }
}
