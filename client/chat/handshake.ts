import { GatewayError } from "../error.ts";
import { ACP } from "../methods.ts";
import { fieldsOf, type Params, withGatewayMeta } from "../wire.ts";
import type { ChatOptions } from "./options.ts";
import { ReconnectingSocket } from "./reconnecting-socket.ts";
import type { Socket } from "./socket.ts";

const INITIALIZE_PARAMS = withGatewayMeta(
  { protocolVersion: 1, clientCapabilities: {} },
  { extensions: true },
);

/** The answer to `initialize`, which says what the socket's agent can do and how to sign in to it. */
export async function handshake(socket: Socket): Promise<Params> {
  return fieldsOf(await socket.request(ACP.initialize, INITIALIZE_PARAMS));
}

/** A socket is initialized for one agent only, so asking about another takes a socket of its own. */
export async function initializeResultOf(agent: string, options: ChatOptions): Promise<Params | undefined> {
  let initializeResult: Params | undefined;
  const keep = async (socket: Socket) => {
    initializeResult = await handshake(socket);
  };
  const connection = new ReconnectingSocket(
    { ...options, agent },
    { handshake: keep, onCall() {}, onState() {} },
  );
  // An agent that is down must not keep anyone from its sessions' history.
  await connection.run(async () => {}).catch(() => {});
  connection.close(new GatewayError("closed", "The answer has been read."));
  return initializeResult;
}
