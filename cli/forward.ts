import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { Command, InvalidArgumentError } from "commander";
import { hasCode } from "../client/error.ts";
import { Deferred, ignore, sleep } from "../src/async/waiting.ts";
import { messageOf } from "../src/rpc/errors.ts";
import { openSessionChannel, sendAll, untilReady } from "./channel.ts";
import { remoteAt, urlOption } from "./remote.ts";
import { oneLine, plain } from "./terminal.ts";

const HOST = "127.0.0.1";
/** The time that the node which has asked for the session gets to take it. */
const MOVE_PAUSE = 1000;
/** A browser opens many connections at once, and they fail alike. */
const REPEAT_PAUSE = 2000;

interface Ports {
  local: number;
  remote: number;
}

export const forwardCommand = new Command("forward")
  .description("reach a port in a session's environment from this machine, until you press Ctrl+C")
  .argument("<session>", "the session's id")
  .argument("<[local:]port>", "such as 3000, 8080:3000, or 0:3000 for any free local port", parsePorts)
  .addOption(urlOption())
  .action(async (id: string, { local, remote }: Ports, { url }: { url: string }) => {
    let opened = new Deferred<string>();
    const sockets = new Set<Socket>();
    const report = reporter();
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
      sockets.add(socket);
      socket.on("error", ignore).on("close", () => sockets.delete(socket));
      opened.promise.then((forward) => carry(socket, url, id, forward)).catch(report);
    });
    await listen(server, { local, remote }, new URL(remoteAt(url).url));
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(0));
    try {
      for (;;) {
        const channel = openSessionChannel(url, id, "forward", { query: { port: remote } });
        opened.resolve((await untilReady(channel)).forward ?? "");
        const { port } = server.address() as AddressInfo;
        console.log(`Forwarding ${HOST}:${port} to port ${remote} of the session. Ctrl+C ends it.`);
        await channel.done.catch(
          (error: unknown) => hasCode(error, "session_moved") || Promise.reject(error),
        );
        console.error("The session has moved to another node, where its environment starts afresh.");
        opened = new Deferred();
        await sleep(MOVE_PAUSE);
      }
    } catch (error) {
      throw new Error(plain(messageOf(error)));
    } finally {
      server.close();
      for (const socket of sockets) socket.resetAndDestroy();
    }
  });

function parsePorts(text: string): Ports {
  const [, local, remote] = /^(?:(\d{1,5}):)?(\d{1,5})$/.exec(text) ?? [];
  const ports = { local: Number(local ?? remote), remote: Number(remote) };
  if (ports.remote >= 1 && Math.max(ports.local, ports.remote) <= 65_535) return ports;
  throw new InvalidArgumentError(
    "Give a port from 1 to 65535, such as 3000, or 8080:3000 for another local one.",
  );
}

async function listen(server: Server, { local, remote }: Ports, gateway: URL): Promise<void> {
  const fix = `Name another, as in 0:${remote} for any free one.`;
  // While the gateway is away, an agent's page would have the console's origin, and with it the stored token.
  if ([HOST, "localhost"].includes(gateway.hostname) && gateway.port === String(local))
    throw new Error(`The local port ${local} is the gateway's. ${fix}`);
  await once(server.listen(local, HOST), "listening").catch(({ code }: NodeJS.ErrnoException) => {
    throw new Error(
      `The local port ${local} ${code === "EADDRINUSE" ? "is taken" : `cannot be used (${code})`}. ${fix}`,
    );
  });
}

/** Carries one connection, each direction until its own end. */
async function carry(socket: Socket, url: string, id: string, forward: string): Promise<void> {
  if (socket.destroyed) return;
  const channel = openSessionChannel(url, id, `forward/${encodeURIComponent(forward)}`, {
    onData: (bytes, done) => socket.write(bytes, () => done()),
    onEof: () => socket.end(),
  });
  socket.on("error", channel.close);
  sendAll(socket, channel).catch(ignore);
  try {
    await channel.done;
    // The server may have stopped reading before the client stopped writing.
    socket.destroySoon();
  } catch (error) {
    if (socket.destroyed) return;
    // A plain close would pass half an answer off as whole.
    socket.resetAndDestroy();
    // The forward itself reports what ends all of them.
    if (hasCode(error, "port_unreachable", "quota_exceeded", "gateway_unreachable", "http_error"))
      throw error;
  }
}

function reporter(): (error: unknown) => void {
  let last = { text: "", at: 0 };
  return (error) => {
    const text = oneLine(messageOf(error));
    if (text === last.text && Date.now() - last.at < REPEAT_PAUSE) return;
    last = { text, at: Date.now() };
    console.error(text);
  };
}
