import { constants } from "node:os";
import type { Duplex } from "node:stream";
import { z } from "zod";
import { endsWithin, ignore } from "../../async/waiting.ts";
import type { Connection, ExitStatus, Hooks, Program, Terminal, TerminalSize } from "../environment.ts";
import type { Channel } from "./channel.ts";
import type { Calls, Start } from "./messages.ts";
import { Multiplexer } from "./multiplexer.ts";

const MAX_ANSWER_BYTES = 8192;
const MAX_LIST_BYTES = 2 ** 20;
/** A guest that takes longer has been frozen, and its calls would pile up. */
const ANSWER_TIMEOUT = 30_000;
const MAY_TAKE_LONG: (keyof Calls)[] = ["exited", "dial"];
const MAX_ERROR_LENGTH = 500;
/** Longer than a guest takes to end a program that ignores SIGTERM. */
const STOP_TIMEOUT = 5000;
const CLOSED = "The environment has closed.";

const outcome = z.object({ result: z.unknown().optional(), error: z.string().optional() });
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
  dial: nothing,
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
  private readonly channels: Multiplexer;
  private listening?: { ports: number[]; onConnection: Hooks["onConnection"] };
  private lastId = 0;

  constructor(
    connection: Duplex,
    /** What an operator would look its programs up by. */
    private readonly id: Program["id"],
    /** Once the connection is gone, says how the programs that still ran have ended. */
    private readonly onLost: () => Promise<ExitStatus>,
  ) {
    this.channels = new Multiplexer(connection, 1, (port, channel) => {
      const { ports, onConnection } = this.listening ?? {};
      if (onConnection && ports?.includes(Number(port))) onConnection(Number(port), channel);
      else channel.destroy();
    });
    this.closed = this.channels.closed;
  }

  async start(order: Order): Promise<Program> {
    const id = await this.startWith(order);
    return { ...this.handlesOf(id), id: this.id, stderr: this.open(`stderr/${id}`).end() };
  }

  async startTerminal(order: Order, terminal: TerminalSize): Promise<Terminal> {
    const id = await this.startWith({ ...order, terminal });
    return { ...this.handlesOf(id), resize: (size) => void this.call("resize", id, size).catch(ignore) };
  }

  async connect(port: number): Promise<Connection> {
    const id = ++this.lastId;
    await this.call("dial", id, port);
    return this.open(`socket/${id}`);
  }

  listen(ports: number[], onConnection: Hooks["onConnection"]): Promise<void> {
    this.listening = { ports, onConnection };
    return this.call("listen", ports);
  }

  async call<Name extends keyof Calls>(name: Name, ...args: Parameters<Calls[Name]>): Promise<Answer<Name>> {
    using _timer = MAY_TAKE_LONG.includes(name)
      ? undefined
      : setTimeout(() => this.close(), ANSWER_TIMEOUT).unref();
    const channel = this.open(`call/${name}`).end(JSON.stringify(args));
    const { result, error } = await answerOn(
      channel,
      name === "openFiles" ? MAX_LIST_BYTES : MAX_ANSWER_BYTES,
    );
    if (error !== undefined) throw new Error(error.slice(0, MAX_ERROR_LENGTH));
    return ANSWERS[name].parse(result) as Answer<Name>;
  }

  /** The guest then kills its programs, and ends. */
  close(): void {
    this.channels.close();
  }

  private async startWith(order: Omit<Start, "id">): Promise<number> {
    const id = ++this.lastId;
    await this.call("start", { ...order, id });
    return id;
  }

  private handlesOf(id: number): Omit<Terminal, "resize"> {
    return {
      stdin: this.open(`stdin/${id}`),
      stdout: this.open(`stdout/${id}`).end(),
      exited: this.call("exited", id).catch(() => {
        this.close();
        return this.onLost();
      }),
      stop: async () => {
        if (!(await endsWithin(this.call("stop", id), STOP_TIMEOUT))) this.close();
      },
    };
  }

  private open(name: string): Channel {
    return this.channels.open(name).on("error", ignore);
  }
}

async function answerOn(channel: Channel, limit: number): Promise<z.output<typeof outcome>> {
  let text = "";
  try {
    for await (const part of channel.setEncoding("utf8")) {
      text += part;
      if (text.length > limit) break;
    }
    return outcome.parse(JSON.parse(text));
  } catch {
    throw new Error(CLOSED);
  }
}
