import type { FastifyReply } from "fastify";
import { Deferred } from "../../src/async/waiting.ts";
import type { Progress } from "../../src/runs/active-run.ts";
import { EventStream } from "../event-stream.ts";

/** How long a caller that reads nothing may hold up a run that outlives it. */
const PATIENCE = 10_000;

/** A run's progress as server-sent events. */
export class RunEvents extends EventStream {
  private room?: Deferred;
  private giveUp?: NodeJS.Timeout;

  constructor(
    reply: FastifyReply,
    private readonly outlivesCaller: boolean,
  ) {
    super(reply);
    const makeRoom = () => {
      clearTimeout(this.giveUp);
      this.room?.resolve();
      this.room = undefined;
    };
    this.response.on("drain", makeRoom).on("close", makeRoom);
  }

  readonly progress: Progress = (index) => ({
    onCheckout: ({ repository, step, text }, { agent }) => {
      // The next line says more than one that had to wait.
      if (!this.room) void this.emit("checkout", { index, agent, repository, step, text });
    },
    onUpdate: (update, { agent, sessionId }) => this.emit("update", { index, agent, sessionId, update }),
    onResult: (result) => void this.emit("result", { index, ...result }),
  });

  /** Gives a promise while the caller is behind. */
  emit(event: string, data: object): Promise<void> | undefined {
    if (this.response.closed || this.send(`event: ${event}\ndata: ${JSON.stringify(data)}\n\n`))
      return undefined;
    // A connection that was lost without a word stays open for many minutes.
    if (!this.room && this.outlivesCaller) this.giveUp = setTimeout(() => this.response.destroy(), PATIENCE);
    this.room ??= new Deferred();
    return this.room.promise;
  }
}
