import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import path from "node:path";
import { PassThrough, type Readable, type Writable } from "node:stream";
import { ignore } from "../../async/waiting.ts";
import type { ExitStatus, TerminalSize } from "../environment.ts";
import { send, stopGroup } from "../local/processes/signals.ts";
import type { Channel } from "./channel.ts";
import { killsForMemory } from "./container.ts";
import type { Start } from "./messages.ts";

interface Child {
  /** It leads a process group. */
  pid: number;
  stdin: Writable;
  stdout: Readable;
  stderr?: Readable;
  exited: Promise<ExitStatus>;
  resize?(size: TerminalSize): void;
}

const KILLED = 128 + constants.signals.SIGKILL;

const children = new Map<number, Child>();
/** Once a program has ended, its number may soon be a stranger's. What it left ends with the environment. */
const running = new Set<Child>();

export const programCalls = {
  async start(order: Start): Promise<void> {
    const kills = killsForMemory();
    const whole = { ...order, variables: withOwn(order.variables) };
    const child: Child = order.terminal
      ? (await import("./terminal.ts")).spawnOnTerminal(whole, order.terminal)
      : await spawnOnPipes(whole);
    const exited = child.exited.then((status) => {
      const wasKilled = status.signal === "SIGKILL" || status.code === KILLED;
      return wasKilled && killsForMemory() > kills ? { ...status, isOutOfMemory: true } : status;
    });
    const entry = { ...child, exited };
    children.set(order.id, entry);
    running.add(entry);
    void exited.then(() => running.delete(entry));
  },

  exited: (id: number) => childOf(id).exited,

  async stop(id: number): Promise<void> {
    const child = childOf(id);
    if (!running.has(child)) return;
    // A shell ignores SIGTERM, and passes a hang-up on to its jobs.
    if (child.resize) send(-child.pid, "SIGHUP");
    await stopGroup(child.pid);
  },

  resize: (id: number, size: TerminalSize) => childOf(id).resize?.(size),
};

export function attachPipe(channel: Channel, id: number, name: "stdin" | "stdout" | "stderr"): void {
  const child = childOf(id);
  if (name === "stdin") {
    channel.pipe(child.stdin).on("close", () => channel.destroy());
  } else {
    child[name]?.pipe(channel);
    // What the program has left running must not die of writing to it.
    channel.resume().on("close", () => child[name]?.unpipe().resume());
  }
}

export function killPrograms(): void {
  for (const { pid } of running) send(-pid, "SIGKILL");
}

function childOf(id: number): Child {
  const child = children.get(id);
  if (!child) throw new Error("There is no such program.");
  return child;
}

async function spawnOnPipes({ command: [program = "", ...args], cwd, variables }: Start): Promise<Child> {
  const child = spawn(program, args, { cwd, env: variables, detached: true });
  await once(child, "spawn");
  return {
    pid: child.pid as number,
    stdin: child.stdin.on("error", ignore),
    // At a program's exit, Node drops the output that nobody reads yet.
    stdout: child.stdout.on("error", ignore).pipe(new PassThrough()),
    stderr: child.stderr.on("error", ignore).pipe(new PassThrough()),
    exited: once(child, "exit").then(([code, signal]) => ({ code, signal })),
  };
}

/** In a container, the guest's own variables are the image's. The gateway's Node comes last on PATH, for an image with none. */
function withOwn(variables: Record<string, string>): Record<string, string> {
  const { PATH: ownPath, ...own } = process.env;
  if (ownPath === undefined) return variables;
  const folders = (variables.PATH ?? "$PATH").split(":").map((each) => (each === "$PATH" ? ownPath : each));
  const PATH = [...folders, path.dirname(process.execPath)].join(":");
  return { ...(own as Record<string, string>), ...variables, PATH };
}
