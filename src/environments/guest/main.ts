import { createServer, type ServerHttp2Stream } from "node:http2";
import { connect, Socket } from "node:net";
import { Duplex } from "node:stream";
import { json } from "node:stream/consumers";
import { ignore } from "../../async/waiting.ts";
import { containerCalls } from "./container.ts";
import { dialTcp } from "./dial-tcp.ts";
import { ADDRESS_VARIABLE, type Calls } from "./messages.ts";
import { acceptedStream, portCalls, portStream } from "./ports.ts";
import { killPrograms, pipeStream, programCalls } from "./programs.ts";

/* The guest. Only the gateway's build and node-pty are mounted for it, so it can import no other package. */

const WINDOW = 2 ** 20;
/** In megabytes. The windows bound what is held, so this limit would only refuse streams beside a large prompt. */
const SESSION_MEMORY = 1024;

const calls: Calls = { ...programCalls, ...portCalls, ...containerCalls };

// An agent that runs `pkill node` means its own servers.
process.title = "acp-gateway-guest";
process.on("exit", killPrograms);

const address = process.env[ADDRESS_VARIABLE];
const connection = address?.startsWith("tcp:") ? await dialTcp(address) : dial(address);
delete process.env[ADDRESS_VARIABLE];
connection.on("close", () => process.exit());
connection.on("error", ({ message }) => {
  console.error(`The connection to the gateway failed: ${message}`);
  process.exit(1);
});

const server = createServer({ settings: { initialWindowSize: WINDOW }, maxSessionMemory: SESSION_MEMORY });
server.on("session", (session) => session.on("close", () => process.exit()).setLocalWindowSize(16 * WINDOW));
server.on("stream", (stream, headers) => {
  stream.on("error", ignore);
  serve(stream, headers[":path"] ?? "").catch(({ message }: Error) => {
    if (stream.destroyed || stream.headersSent) return;
    stream.respond({ ":status": 500 });
    stream.end(JSON.stringify(message));
  });
});
server.emit("connection", alwaysReading(connection));

/** Node's HTTP/2 reads nothing while it writes, so two ends that both fill the socket would wait for each other for ever. */
function alwaysReading(socket: Socket): Duplex {
  const duplex = new Duplex({
    read: ignore,
    write: (chunk, _encoding, done) => void socket.write(chunk, done),
  });
  socket.on("data", (chunk) => duplex.push(chunk));
  return duplex;
}

function dial(path: string | undefined): Socket {
  return path === undefined ? new Socket({ fd: 0 }) : connect(path);
}

async function serve(stream: ServerHttp2Stream, path: string): Promise<void> {
  const [, kind, name = ""] = path.split("/");
  if (kind === "port") return portStream(stream, Number(name));
  if (kind === "accepted") return acceptedStream(stream, Number(name));
  if (kind === "stdin" || kind === "stdout" || kind === "stderr")
    return pipeStream(stream, Number(name), kind);
  const answer = await Reflect.apply(calls[name as keyof Calls], calls, (await json(stream)) as unknown[]);
  stream.respond();
  stream.end(JSON.stringify(answer ?? null));
}
