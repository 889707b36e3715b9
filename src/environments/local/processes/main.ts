import { type ChildProcess, type SendHandle, spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { Server, type Socket } from "node:net";
import { attempt } from "../../../async/slices.ts";
import { MARKER_VARIABLE } from "./descendants.ts";
import { type Deadline, LAPSED, monotonicNow, type Order, type Report } from "./messages.ts";
import { refuseDebugger, send, stopGroup } from "./signals.ts";
import { killAllOfGateway } from "./terminate.ts";

/* The helper process. It starts programs and hands their pipes to the gateway, so no output passes through it. */

const SCORE = "/proc/self/oom_score_adj";
const FIRST_TO_GO = "1000";

const running = new Map<number, { isMarked: boolean; interruption?: string }>();
let lastMarker: string | undefined;
let runUntil = Number.POSITIVE_INFINITY;
let deadlineTimer: NodeJS.Timeout | undefined;
/** Present until the programs of a lapsed lease are gone. One that started meanwhile would go with them. */
let killing: Promise<void> | undefined;

process.on("message", async (order: Order | Deadline) => {
  if ("runUntil" in order) return setDeadline(order);
  try {
    if (killing) await killing;
    start(order);
  } catch (error) {
    report({ id: order.id, type: "failed", reason: String(error) });
  }
});

// The kernel closes the channel however the gateway ends.
process.on("disconnect", () => Promise.all([...running.keys()].map(stopGroup)).then(() => process.exit()));

// A service manager may signal every process, and a gateway that drains still takes checkpoints.
process.on("SIGTERM", () => {});
refuseDebugger();

/** This process keeps the time, because a gateway that is paused or stuck can stop nothing. */
function setDeadline(deadline: Deadline): void {
  runUntil = deadline.runUntil ?? Number.POSITIVE_INFINITY;
  clearTimeout(deadlineTimer);
  if (deadline.runUntil !== null)
    deadlineTimer = setTimeout(killMarked, Math.max(0, runUntil - monotonicNow()));
}

function killMarked(): void {
  for (const [pid, program] of running) {
    if (!program.isMarked) continue;
    program.interruption = LAPSED;
    send(-pid, "SIGKILL");
  }
  if (lastMarker === undefined) return;
  killing ??= killAllOfGateway(lastMarker).finally(() => {
    killing = undefined;
  });
}

function start({ id, command, args, cwd, env, servers, hasControl }: Order): void {
  const marker = env[MARKER_VARIABLE];
  if (marker !== undefined && monotonicNow() >= runUntil) {
    report({ id, type: "failed", reason: LAPSED, isInterruption: true });
    return;
  }
  lastMarker = marker ?? lastMarker;
  const stdio = ["pipe", "pipe", "pipe", servers ? "ipc" : "ignore", hasControl ? "pipe" : "ignore"] as const;
  const child = asExpendable(() =>
    spawn(command, args, { cwd, env, detached: true, stdio: [...stdio], serialization: "advanced" }),
  );
  child.on("error", ({ message }) => report({ id, type: "failed", reason: message }));
  const { pid } = child;
  if (pid === undefined) return;
  running.set(pid, { isMarked: marker !== undefined });
  for (const pipe of child.stdio) if (pipe) handOver(id, pipe as Socket);
  // Node would close it at the exit, which can come before the gateway has it.
  child.stdin = null;
  report({ id, type: "started", pid });
  passServersOn(id, child, servers);
  child.on("exit", (code, signal) => {
    report({ id, type: "exited", code, signal, interruption: running.get(pid)?.interruption });
    running.delete(pid);
  });
}

/** Node reads a pipe from the start, and drops what arrives while it is being sent. No public call stops that. */
function handOver(id: number, pipe: Socket): void {
  (pipe as unknown as { _handle: { readStop(): void } })._handle.readStop();
  report({ id, type: "pipe" }, pipe);
}

/** Sends the child's listening sockets to the gateway, and then disconnects, which lets the child's program start. */
function passServersOn(id: number, child: ChildProcess, count: number): void {
  let left = count;
  child.on("message", (_message, server) => {
    if (!(server instanceof Server)) return;
    report({ id, type: "handle" }, server, () => {
      // Unlike a socket, a server that was sent stays open here too.
      server.close();
      if (--left === 0 && child.connected) child.disconnect();
    });
  });
}

/** With a callback, a gateway that has just gone is no error. */
function report(message: Report, handle?: SendHandle, onSent = (): void => {}): void {
  process.send?.(message, handle, {}, onSent);
}

/**
 * When memory runs out, the kernel kills a program that was started in here, and not the gateway. The score is
 * inherited, and to set it after the start would miss the program's first children.
 */
function asExpendable<T>(start: () => T): T {
  const own = swapScore(FIRST_TO_GO);
  try {
    return start();
  } finally {
    if (own !== undefined) swapScore(own);
  }
}

/** Gives the score as it was, or undefined on a system that has none. */
function swapScore(score: string): string | undefined {
  return attempt(() => {
    const old = readFileSync(SCORE, "latin1");
    writeFileSync(SCORE, score);
    return old;
  });
}
