import { hasCode } from "../error.ts";
import { ACP } from "../methods.ts";
import type { QueuedPrompt } from "../sessions.ts";
import { Deferred, within } from "../waiting.ts";
import { fieldsOf, gatewayMetaOf, type Params, uniqueId, withGatewayMeta } from "../wire.ts";
import type { Socket } from "./socket.ts";

/** How long a prompt that went out on a lost socket may take to show in the log. */
const LATE_ARRIVAL = 2000;

/** A prompt that outlives its socket. The session's log says whether it arrived, and how its turn ended. */
export class Prompt<Ending> {
  readonly id: string;
  /** Known once its turn has started: the turn's number, and the seq of the prompt's last block. */
  logged?: { turn: number; lastSeq: number };
  isCancelled = false;
  wasSent = false;
  /** The gateway has stored it for a later turn. */
  wasQueued = false;
  private readonly arrived = new Deferred();
  /** With nothing, it was withdrawn from the queue. */
  readonly ended = new Deferred<Ending | undefined>();

  /** It was cancelled before it went out, so there is no socket to wait for. */
  readonly dropped = new Deferred<undefined>();

  constructor(
    /** The parameters of `session/prompt`, less the session's id. */
    readonly params: Params,
    /** With an id from its author, an earlier client may have sent it already. */
    private readonly givenId?: string,
  ) {
    this.id = givenId ?? uniqueId();
  }

  cancel(): void {
    this.isCancelled = true;
    if (!this.wasSent && !this.logged) this.dropped.resolve(undefined);
  }

  /** Call it again with each new socket, once that has caught up with the log. Undefined if it got no turn. */
  async deliver(socket: Socket, sessionId: unknown): Promise<Ending | undefined> {
    if (!this.logged && !this.wasQueued) {
      if (this.isCancelled) return undefined;
      await this.send(socket, sessionId);
    }
    return Promise.race([this.ended.promise, socket.lost.promise]);
  }

  /** Takes a `turn_started` or `steered` notice. True if it is this prompt's. */
  noteStart(notice: Params): boolean {
    if (notice.promptId !== this.id) return false;
    const lastSeq = Number(gatewayMetaOf(notice).seq) + [this.params.prompt].flat().length;
    this.logged = { turn: Number(notice.turn), lastSeq };
    this.arrived.resolve();
    return true;
  }

  /** Takes the session's queue, once the log has been read up to the same point. */
  noteQueue(queued: readonly QueuedPrompt[]): void {
    if (queued.some(({ promptId }) => promptId === this.id)) {
      this.wasQueued = true;
      this.arrived.resolve();
    } else if (this.wasQueued && !this.logged) this.ended.resolve(undefined);
  }

  private async send(socket: Socket, sessionId: unknown): Promise<void> {
    const isRepeat = this.wasSent || this.givenId !== undefined;
    const meta = { ...gatewayMetaOf(this.params), promptId: this.id };
    this.wasSent = true;
    try {
      const answer = await socket.request(ACP.prompt, withGatewayMeta({ ...this.params, sessionId }, meta));
      if (gatewayMetaOf(fieldsOf(answer)).withdrawn) this.ended.resolve(undefined);
    } catch (error) {
      // The turn that is in the way may be this very prompt's.
      if (!isRepeat || !hasCode(error, "session_busy")) throw error;
      await within(LATE_ARRIVAL, Promise.race([this.arrived.promise, socket.lost.promise]), () => error);
    }
  }
}
