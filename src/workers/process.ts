import { finished } from "node:stream/promises";
import { MAX_MESSAGE_BYTES } from "../../client/wire.ts";
import { endsWithin, ignore } from "../async/waiting.ts";
import { type Environment, type Exit, type Program, STDIN_GRACE } from "../environments/environment.ts";
import { costOf, tooLarge } from "../rpc/limits.ts";
import { LineSplitter, lineOf } from "../rpc/lines.ts";
import type { Reservation } from "../users/byte-quota.ts";
import type { Worker } from "./worker.ts";

export const STDERR_TAIL_LENGTH = 4096;
/** How long the pipes may stay open after the exit. A grandchild can hold them for ever. */
const LAST_WORDS_GRACE = 200;

const MAX_PAUSED_WAITS = 10;
/** A line over the limit is skipped to its end, which names its request. One this long has no end. */
const ENDLESS_LINE = 4 * MAX_MESSAGE_BYTES;
/** Charged to the user's pacer, as the bytes of JSON that take about as long. */
const LINE_COST = 32;
const CHUNK_COST = 1024;

type ProcessOwner = Pick<Worker, "router" | "share" | "onBroken">;

/** One agent program: lines in, lines out, and how it ended. */
export class AgentProcess {
  /** Resolves once the last of its output has been handled. */
  readonly exited: Promise<Exit>;
  private stderr = "";
  private readonly unread: Reservation;
  private readonly unfinished: Reservation;
  private pauses = 0;
  private stopping?: Promise<void>;

  constructor(
    private readonly child: Program,
    private readonly environment: Pick<Environment, "close">,
    private readonly owner: ProcessOwner,
  ) {
    const { router, share } = owner;
    this.unread = share.outgoing.reserve();
    this.unfinished = share.incoming.reserve();
    const { stdout, stderr } = child;
    const lines = new LineSplitter({
      line(text) {
        share.pacer.spend(LINE_COST + costOf(text));
        router.line(text);
      },
      oversize: (head, tail) => router.oversize(head, tail),
    });
    stdout.on("data", (chunk: Buffer) => {
      const isRead = share.pacer.run(() => this.read(lines, chunk));
      if (!isRead) this.pauseUntil(share.pacer.admit(0));
    });
    const onEnd = () =>
      share.pacer.run(() => {
        lines.flush();
        // With no stdout it can never answer again, even if it lives.
        void this.stop();
      });
    finished(stdout, { writable: false }).then(onEnd, ignore);
    stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-STDERR_TAIL_LENGTH);
    });
    this.exited = this.awaitExit();
  }

  get id(): Program["id"] {
    return this.child.id;
  }

  get stderrTail(): string {
    return this.stderr;
  }

  /** False if the user's agents and clients have left too much unread. */
  send(text: string): boolean {
    const { stdin } = this.child;
    if (!stdin.writable) return true;
    if (!this.unread.resize(stdin.writableLength + text.length)) return false;
    stdin.write(lineOf(text), () => this.unread.set(stdin.writableLength));
    return true;
  }

  /** Leaves its output in the pipe until the promise settles. */
  pauseUntil(ready: Promise<unknown>): void {
    const { stdout } = this.child;
    if (this.pauses++ === 0) stdout.pause();
    void ready.catch(ignore).then(() => --this.pauses === 0 && stdout.resume());
  }

  /** Resolves when it and all that it started are gone. */
  stop(): Promise<void> {
    this.stopping ??= (async () => {
      const { stdin, stdout, stderr } = this.child;
      // A sandbox answers SIGTERM by killing the agent outright, so this is its only chance to tidy up.
      stdin.end();
      await endsWithin(this.exited, STDIN_GRACE);
      await this.environment.close();
      await endsWithin(this.exited, LAST_WORDS_GRACE);
      for (const pipe of [stdin, stdout, stderr]) pipe.destroy();
      this.unread.release();
      this.unfinished.release();
    })();
    return this.stopping;
  }

  private read(lines: LineSplitter, chunk: Buffer): void {
    if (this.stopping) return;
    const { owner } = this;
    owner.share.pacer.spend(CHUNK_COST);
    lines.push(chunk);
    if (lines.unfinished > ENDLESS_LINE) owner.onBroken(tooLarge("The agent"));
    else if (!this.unfinished.resize(lines.held)) owner.onBroken(owner.share.incoming.refusal());
  }

  private async awaitExit(): Promise<Exit> {
    const status = await this.child.exited;
    const { stdout, stderr } = this.child;
    const drained = Promise.allSettled([stdout, stderr].map((pipe) => finished(pipe, { writable: false })));
    // A grandchild may hold the pipes open, so the wait is short. It is repeated if the gateway had paused reading.
    for (let waits = 0; waits < MAX_PAUSED_WAITS; waits++) {
      if ((await endsWithin(drained, LAST_WORDS_GRACE)) || this.pauses === 0) break;
    }
    await this.owner.share.pacer.admit(0);
    return { ...status, stderr: this.stderr };
  }
}
