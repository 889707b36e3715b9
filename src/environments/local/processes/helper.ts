import { type ChildProcess, fork, type SendHandle } from "node:child_process";
import { Server, type Socket } from "node:net";
import { join } from "node:path";
import { Deferred, ignore } from "../../../async/waiting.ts";
import { packageRoot } from "../../../package.ts";
import type { ExitStatus } from "../../environment.ts";
import { type Deadline, monotonicNow, type Order, type Report, type Spawn } from "./messages.ts";
import { HIDDEN_DEBUGGER, stopGroup } from "./signals.ts";

const MAIN = join(packageRoot, "dist/src/environments/local/processes/main.js");
const GONE = "the gateway's process that starts programs has ended";

/** A program that leads a process group of its own. */
export interface Child {
  pid: number;
  stdin: Socket;
  stdout: Socket;
  stderr: Socket;
  control?: Socket;
  exited: Promise<ExitStatus>;
}

interface Pending {
  pid?: number;
  pipes: Socket[];
  started: Deferred<Child>;
  exited: Deferred<ExitStatus>;
  onServer(server: Server): void;
}

/**
 * Starts programs from a small helper process. A fork copies its parent's page tables, so one from the gateway
 * holds the event loop for longer the more memory the gateway has. The programs end with this process.
 */
class Helper {
  private process?: ChildProcess;
  private readonly programs = new Map<number, Pending>();
  private lastId = 0;
  private deadline: Deadline = { runUntil: null };
  /** When a program was last ended, or not started, for a reason that lay with the gateway. By `performance.now`. */
  interruptedAt = Number.NEGATIVE_INFINITY;

  allowFor(milliseconds: number | null): void {
    this.deadline = { runUntil: milliseconds === null ? null : monotonicNow() + milliseconds };
    this.process?.send(this.deadline);
  }

  spawn(program: Spawn, onServer: (server: Server) => void): Promise<Child> {
    const id = ++this.lastId;
    const pending: Pending = { pipes: [], started: new Deferred(), exited: new Deferred(), onServer };
    this.process ??= this.start();
    this.programs.set(id, pending);
    this.process.channel?.ref();
    this.process.send({ id, ...program } satisfies Order);
    return pending.started.promise;
  }

  private start(): ChildProcess {
    const process = fork(MAIN, {
      cwd: "/",
      env: {},
      execArgv: [HIDDEN_DEBUGGER],
      detached: true,
      stdio: "ignore",
    });
    const onGone = () => process === this.process && this.onGone();
    process.unref();
    process.channel?.unref();
    if (process.connected && this.deadline.runUntil !== null) process.send(this.deadline);
    return process
      .on("message", (report: Report, handle) => this.receive(report, handle))
      .on("error", () => !process.connected && onGone())
      .on("disconnect", onGone);
  }

  private receive(report: Report, handle: SendHandle): void {
    const pending = this.programs.get(report.id);
    if (!pending) return;
    if (report.type === "pipe") pending.pipes.push((handle as Socket).on("error", ignore));
    else if (report.type === "handle") handle instanceof Server && pending.onServer(handle);
    else if (report.type === "started") {
      const [stdin, stdout, stderr, control] = pending.pipes as [Socket, Socket, Socket, Socket?];
      pending.pid = report.pid;
      pending.started.resolve({
        pid: report.pid,
        stdin,
        stdout,
        stderr,
        control,
        exited: pending.exited.promise,
      });
    } else {
      this.programs.delete(report.id);
      // With nothing running, the helper must not keep this process alive.
      if (this.programs.size === 0) this.process?.channel?.unref();
      if (report.type === "failed" ? report.isInterruption : report.interruption)
        this.interruptedAt = performance.now();
      if (report.type === "failed") pending.started.reject(new Error(report.reason));
      else {
        const { id: _id, type: _type, ...status } = report;
        pending.exited.resolve(status);
      }
    }
  }

  /** Nobody else can learn how its programs end, so they end now. The next program gets a new helper. */
  private onGone(): void {
    this.process = undefined;
    this.interruptedAt = performance.now();
    for (const { pid, pipes, started, exited } of this.programs.values()) {
      if (pid !== undefined)
        void stopGroup(pid).then(() => exited.resolve({ code: null, signal: "SIGKILL", interruption: GONE }));
      else {
        for (const pipe of pipes) pipe.destroy();
        started.reject(new Error(GONE));
      }
    }
    this.programs.clear();
  }
}

export const helper = new Helper();
