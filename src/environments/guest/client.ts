import { type ClientHttp2Session, type ClientHttp2Stream, connect } from "node:http2";
import { constants } from "node:os";
import type { Duplex } from "node:stream";
import { z } from "zod";
import { endsWithin, ignore } from "../../async/waiting.ts";
import type { Connection, ExitStatus, Hooks, Program, Terminal, TerminalSize } from "../environment.ts";
import type { Calls, Start } from "./messages.ts";
import { Tunnel } from "./tunnel.ts";

const WINDOW = 256 * 1024;
/** In megabytes. The windows bound what is held, so this limit would only refuse streams beside a large prompt. */
const SESSION_MEMORY = 1024;
const MAX_ANSWER_BYTES = 2 ** 20;
const MAX_ERROR_LENGTH = 500;
/** Longer than a guest takes to end a program that ignores SIGTERM. */
const STOP_TIMEOUT = 5000;
const CLOSED = "The environment has closed.";

const nothing = z.unknown().transform(ignore);
const amount = z.number().nonnegative();
const openFile = z.object({
  dev: amount,
  ino: amount,
  nlink: amount,
  blocks: amount,
  size: amount,
  ctimeMs: amount,
  birthtimeMs: amount,
});

type Answer<Name extends keyof Calls> = Awaited<ReturnType<Calls[Name]>>;

const ANSWERS: { [Name in keyof Calls]: z.ZodType<Answer<Name>> } = {
  start: nothing,
  exited: z.object({
    code: z.int().nullable(),
    signal: z.enum(Object.keys(constants.signals) as NodeJS.Signals[]).nullable(),
    isOutOfMemory: z.boolean().optional(),
  }),
  stop: nothing,
  resize: nothing,
  listen: nothing,
  accept: z.array(z.object({ id: z.int(), port: z.int() })).max(64),
  hangUp: nothing,
  usage: z.object({ tasks: amount, memory: amount, sharedMemory: amount }),
  bytesWritten: amount,
  openFiles: z.array(openFile),
  now: amount,
  hasJob: z.boolean(),
  terminate: nothing,
  allowFor: nothing,
  exists: z.boolean(),
};

type Order = Omit<Start, "id" | "terminal">;

/** The gateway's end of the connection to a guest. */
export class Guest {
  /** Resolves when the connection is gone, for whatever reason. */
  readonly closed: Promise<void>;
  private readonly session: ClientHttp2Session;
  private lastId = 0;

  constructor(
    private readonly connection: Duplex,
    /** What an operator would look its programs up by. */
    private readonly id: Program["id"],
    /** Once the connection is gone, says how the programs that still ran have ended. */
    private readonly onLost: () => Promise<ExitStatus>,
  ) {
    if (connection.destroyed) throw new Error(CLOSED);
    this.session = connect("http://guest", {
      createConnection: () => connection,
      settings: { initialWindowSize: WINDOW, enablePush: false },
      maxSessionMemory: SESSION_MEMORY,
    });
    this.session.on("error", ignore).on("goaway", () => this.close());
    this.session.once(
      "connect",
      () => this.session.destroyed || this.session.setLocalWindowSize(16 * WINDOW),
    );
    this.closed = new Promise((resolve) => this.session.once("close", resolve));
  }

  async start(order: Order): Promise<Program> {
    const id = await this.startWith(order);
    return { ...this.handlesOf(id), id: this.id, stderr: this.request(`/stderr/${id}`).end() };
  }

  async startTerminal(order: Order, terminal: TerminalSize): Promise<Terminal> {
    const id = await this.startWith({ ...order, terminal });
    return { ...this.handlesOf(id), resize: (size) => void this.call("resize", id, size).catch(ignore) };
  }

  async connect(port: number): Promise<Connection> {
    const stream = this.request(`/port/${port}`);
    await accepted(stream);
    return this.tunnelOf(stream);
  }

  /** Has the guest listen on these ports, and hands each connection on for as long as it lives. */
  async listen(ports: number[], onConnection: Hooks["onConnection"]): Promise<void> {
    await this.call("listen", ports);
    const acceptAll = async () => {
      for (;;) {
        for (const { id, port } of await this.call("accept")) {
          if (!ports.includes(port)) throw new Error("The guest named another port.");
          const tunnel = this.tunnelOf(this.request(`/accepted/${id}`));
          if (onConnection) onConnection(port, tunnel);
          else tunnel.destroy();
        }
      }
    };
    acceptAll().catch(() => this.close());
  }

  async call<Name extends keyof Calls>(name: Name, ...args: Parameters<Calls[Name]>): Promise<Answer<Name>> {
    const stream = this.request(`/call/${name}`).end(JSON.stringify(args));
    await accepted(stream);
    return ANSWERS[name].parse(await jsonOf(stream)) as Answer<Name>;
  }

  /** The guest then kills its programs, and ends. */
  close(): void {
    this.session.destroy();
    this.connection.destroy();
  }

  private async startWith(order: Omit<Start, "id">): Promise<number> {
    const id = ++this.lastId;
    await this.call("start", { ...order, id });
    return id;
  }

  private handlesOf(id: number): Omit<Terminal, "resize"> {
    return {
      stdin: this.request(`/stdin/${id}`).resume(),
      stdout: this.request(`/stdout/${id}`).end(),
      exited: this.call("exited", id).catch(() => {
        this.close();
        return this.onLost();
      }),
      stop: async () => {
        if (!(await endsWithin(this.call("stop", id), STOP_TIMEOUT))) this.close();
      },
    };
  }

  private tunnelOf(stream: ClientHttp2Stream): Tunnel {
    return new Tunnel(stream, () => void this.call("hangUp", stream.id ?? 0).catch(ignore));
  }

  private request(path: string): ClientHttp2Stream {
    if (this.session.destroyed || this.session.closed) throw new Error(CLOSED);
    return this.session.request({ ":method": "POST", ":path": path }).on("error", ignore);
  }
}

/** Throws what the guest gives as its reason to refuse. */
async function accepted(stream: ClientHttp2Stream): Promise<void> {
  const status = await new Promise((resolve, reject) => {
    stream.once("response", (headers) => resolve(headers[":status"]));
    stream.once("close", () => reject(new Error(CLOSED)));
  });
  if (status !== 200) throw new Error(String(await jsonOf(stream.end())).slice(0, MAX_ERROR_LENGTH));
}

async function jsonOf(stream: ClientHttp2Stream): Promise<unknown> {
  let text = "";
  try {
    for await (const part of stream.setEncoding("utf8")) {
      text += part;
      if (text.length > MAX_ANSWER_BYTES) break;
    }
    return JSON.parse(text);
  } catch {
    throw new Error(CLOSED);
  }
}
