import { connect, Socket } from "node:net";
import { json } from "node:stream/consumers";
import { ignore } from "../../async/waiting.ts";
import { refuseDebugger } from "../local/processes/signals.ts";
import type { Channel } from "./channel.ts";
import { containerCalls } from "./container.ts";
import { dialTcp } from "./dial-tcp.ts";
import { ADDRESS_VARIABLE, type Calls } from "./messages.ts";
import { Multiplexer } from "./multiplexer.ts";
import { attachSocket, portCalls } from "./ports.ts";
import { attachPipe, killPrograms, programCalls } from "./programs.ts";

/* The guest. Only the gateway's build and node-pty are mounted for it, so it can import no other package. */

refuseDebugger();
// An agent that runs `pkill node` means its own servers.
process.title = "acp-gateway-guest";
process.on("exit", killPrograms);

const address = process.env[ADDRESS_VARIABLE];
const connection = address?.startsWith("tcp:") ? await dialTcp(address) : dial(address);
delete process.env[ADDRESS_VARIABLE];
connection.on("error", ({ message }) => {
  console.error(`The connection to the gateway failed: ${message}`);
  process.exitCode = 1;
});

const gateway = new Multiplexer(connection, 2, (name, channel) => {
  serve(name, channel.on("error", ignore)).catch(() => channel.destroy());
});
// Outside a container, those calls would take in the whole machine.
const calls: Partial<Calls> = { ...programCalls, ...portCalls(gateway), ...(address && containerCalls) };
void gateway.closed.then(() => process.exit());

function dial(path: string | undefined): Socket {
  return path === undefined ? new Socket({ fd: 0 }) : connect(path);
}

async function serve(name: string, channel: Channel): Promise<void> {
  const [kind, which = ""] = name.split("/");
  if (kind === "socket") return attachSocket(channel, Number(which));
  if (kind === "stdin" || kind === "stdout" || kind === "stderr")
    return attachPipe(channel, Number(which), kind);
  const call = calls[which as keyof Calls] as (...args: unknown[]) => unknown;
  const args = (await json(channel.iterator({ destroyOnReturn: false }))) as unknown[];
  try {
    channel.end(JSON.stringify({ result: await call(...args) }));
  } catch (error) {
    channel.end(JSON.stringify({ error: (error as Error).message }));
  }
}
