import { GatewayError } from "../error.ts";
import { fieldsOf, META, type Params } from "../wire.ts";
import { Link } from "./link.ts";
import type { ChatOptions } from "./options.ts";
import type { Socket } from "./socket.ts";

const HELLO = { protocolVersion: 1, clientCapabilities: {}, _meta: { [META]: { extensions: true } } };

/** The answer to `initialize`, which says what the socket's agent can do and how to sign in to it. */
export async function greet(socket: Socket): Promise<Params> {
  return fieldsOf(await socket.request("initialize", HELLO));
}

/** A socket is greeted for one agent only, so asking about another takes a socket of its own. */
export async function greetingOf(agent: string, options: ChatOptions): Promise<Params | undefined> {
  let greeting: Params | undefined;
  const keep = async (socket: Socket) => {
    greeting = await greet(socket);
  };
  const link = new Link({ ...options, agent }, { greet: keep, onCall() {}, onState() {} });
  // An agent that is down must not keep anyone from its sessions' history.
  await link.run(async () => {}).catch(() => {});
  link.close(new GatewayError("closed", "The greeting has been read."));
  return greeting;
}
