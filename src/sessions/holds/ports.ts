import type { Duplex } from "node:stream";
import type { Config } from "../../config/schema.ts";
import { isOwnPort } from "../../egress/addresses.ts";
import { PROXY_PORT } from "../../launch/network.ts";
import { messageOf, Refusal } from "../../rpc/errors.ts";
import type { Worker } from "../../workers/worker.ts";
import type { Session } from "../session.ts";
import type { Hold } from "./holds.ts";

/** Keeps the session awake for connections to this port of its environment. Nothing need listen there yet. */
export function openForward(session: Session, port: number, signal: AbortSignal): Promise<Hold> {
  const subject = { title: `A forward to port ${port}`, port };
  const denial = (policy: Config["policy"], worker?: Worker) => worker && denialOf(port, policy, worker);
  return session.holds.take({ event: "forward", subject, denial }, signal);
}

/** One more connection of an open forward. It ends with that, when `ended` aborts. */
export async function connectThrough(
  session: Session,
  forward: string,
): Promise<{ socket: Duplex; ended: AbortSignal }> {
  // A worker that has started since may have been given this port for its listener.
  session.holds.review();
  const found = session.holds.find(forward);
  const port = found?.purpose.subject.port;
  if (!found || typeof port !== "number")
    throw new Refusal("environment_closed", "This forward has ended. Open a new one.");
  const { environment, ended } = found.hold;
  const socket = await environment.connect(port).catch((error: NodeJS.ErrnoException) => {
    ended.throwIfAborted();
    const message = /ECONNREFUSED/.test(`${error.code} ${error.message}`)
      ? `Nothing listens on port ${port} in the session's environment. Start the server there, on localhost.`
      : `Port ${port} in the session's environment cannot be reached: ${messageOf(error).slice(0, 200)}`;
    throw new Refusal("port_unreachable", message);
  });
  return { socket, ended };
}

/**
 * A port that leads out of the environment gives what only a command would, and the rules may deny the agent every
 * command. So it is for those who may have a shell, from which they could reach it anyway.
 */
function denialOf(port: number, { shell }: Config["policy"], worker: Worker) {
  // Only an environment with a loopback of its own has these.
  const portsOut = worker.environmentSpec?.ports;
  if (portsOut ? port === PROXY_PORT : isOwnPort(port))
    return { rule: "the gateway's own port", message: `Port ${port} is the gateway's own. Name another.` };
  if (shell || (portsOut && !portsOut.includes(port))) return undefined;
  const cause = portsOut
    ? `Port ${port} leads out of the session's environment`
    : "This session has no network of its own, so its ports are those of the gateway's machine";
  return {
    rule: "policy.shell",
    message: `${cause}. A forward there needs policy.shell: true in the config.`,
  };
}
