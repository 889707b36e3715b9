import { finished } from "node:stream/promises";
import { execa } from "execa";
import type { Launch } from "../launch/launcher.ts";
import { type LineHandlers, LineSplitter, lineOf } from "../rpc/lines.ts";
import { Deferred, endsWithin, ignore } from "../rpc/waiting.ts";
import { MARKER_VARIABLE } from "./descendants.ts";
import { terminate } from "./terminate.ts";

const STDERR_TAIL_LENGTH = 4096;
/** How long the pipes may stay open after the exit. A grandchild can hold them for ever. */
const LAST_WORDS_GRACE = 200;

export interface Exit {
  code: number | null;
  signal: string | null;
  stderr: string;
}

/** One agent program: lines in, lines out, and how it ended. */
export class AgentProcess {
  /** Resolves once the last of its output has been handled. */
  readonly exited: Promise<Exit>;
  private readonly child;
  private stderr = "";
  private stopping?: Promise<void>;

  constructor(
    private readonly launch: Launch,
    readonly marker: string,
    handlers: LineHandlers,
  ) {
    this.child = execa(launch.command, launch.args, {
      cwd: launch.cwd,
      env: { ...launch.env, [MARKER_VARIABLE]: marker },
      extendEnv: false,
      detached: true,
      buffer: false,
      reject: false,
    });
    const { stdin, stdout, stderr } = this.child;
    const lines = new LineSplitter(handlers);
    stdin.on("error", ignore);
    stdout.on("data", (chunk: Buffer) => lines.push(chunk));
    stdout.on("end", () => {
      lines.flush();
      // With no stdout it can never answer again, even if it lives.
      void this.stop();
    });
    stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-STDERR_TAIL_LENGTH);
    });
    this.exited = this.awaitExit();
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  /** Bytes that it has been sent and has not read. */
  get unread(): number {
    return this.child.stdin.writableLength;
  }

  get stderrTail(): string {
    return this.stderr;
  }

  send(text: string): void {
    if (this.child.stdin.writable) this.child.stdin.write(lineOf(text));
  }

  /** Leaves its output in the pipe until the promise settles. */
  pauseUntil(ready: Promise<unknown>): void {
    const { stdout } = this.child;
    if (stdout.isPaused()) return;
    stdout.pause();
    void ready.catch(ignore).then(() => stdout.resume());
  }

  /** Resolves when it and all that it started are gone. */
  stop(): Promise<void> {
    this.stopping ??= (async () => {
      const { pid, stdin, stdout, stderr } = this.child;
      if (pid !== undefined) await terminate({ pid, stdin, marker: this.marker, exited: this.exited });
      await endsWithin(this.exited, LAST_WORDS_GRACE);
      for (const pipe of [stdin, stdout, stderr]) pipe.destroy();
      await this.launch.dispose().catch(ignore);
    })();
    return this.stopping;
  }

  private async awaitExit(): Promise<Exit> {
    if (this.child.pid === undefined) {
      const { originalMessage } = await this.child;
      return { code: null, signal: null, stderr: originalMessage ?? "" };
    }
    const exit = new Deferred<Omit<Exit, "stderr">>();
    this.child.once("exit", (code, signal) => exit.resolve({ code, signal }));
    const status = await exit.promise;
    const { stdout, stderr } = this.child;
    await endsWithin(Promise.allSettled([finished(stdout), finished(stderr)]), LAST_WORDS_GRACE);
    return { ...status, stderr: this.stderr };
  }
}
