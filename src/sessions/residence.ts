import { isRefusal, Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import type { Incoming } from "../rpc/peer.ts";
import { ignore, unlessAborted } from "../rpc/waiting.ts";
import type { Listener, Seat, Tenant } from "../workers/seat.ts";
import { agentsIdOfChild } from "./child-ids.ts";
import type { Call, Client } from "./client.ts";
import { type Fork, openOnWorker } from "./open.ts";
import type { Session } from "./session.ts";

const TRACE_LINES_BETWEEN_TRIMS = 500;

type ResidenceState =
  | { type: "hibernating" }
  /** `replaying`: the agent is repeating history that the log already holds. */
  | { type: "opening"; seat: Seat; replaying: boolean }
  | { type: "seated"; seat: Seat };

/** A session's stay on a worker. It ends and begins again, and the session's clients do not notice. */
export class Residence implements Tenant {
  state: ResidenceState = { type: "hibernating" };
  private users = 0;
  private lastUse = Date.now();
  private waking: Promise<unknown> = Promise.resolve();
  private traceLines = 0;

  constructor(private readonly session: Session) {}

  get seat(): Seat | undefined {
    return this.state.type === "hibernating" ? undefined : this.state.seat;
  }

  get isBusy(): boolean {
    return this.users > 0 || this.session.turn !== undefined || this.session.questions.size > 0;
  }

  get idleSince(): number | undefined {
    return this.isBusy || this.state.type !== "seated" ? undefined : this.lastUse;
  }

  private get isRestoring(): boolean {
    return this.state.type === "opening" && this.state.replaying;
  }

  get listeners(): Listener[] {
    return [...this.session.log.readers].map((reader) => reader.client).reverse();
  }

  /** Runs the work with the session on a worker, restoring it there first if need be. */
  async use<T>(call: Call, work: (seat: Seat) => Promise<T>, fork?: Fork): Promise<T> {
    if (this.users === 0 && this.state.type === "seated" && this.state.seat.worker.isRetired)
      this.hibernate();
    this.users++;
    try {
      return await work(this.state.type === "seated" ? this.state.seat : await this.wake(call, fork));
    } finally {
      this.users--;
      this.touch();
    }
  }

  /** Leaves a worker that was promised other files or terminals than this client offers. */
  suit(client: Client): void {
    const { seat } = this;
    if (seat?.worker.state.type !== "serving" || this.isBusy || !canRestore(seat)) return;
    if (toolsOf(JSON.parse(seat.worker.state.profile)) !== toolsOf(client.hello)) this.hibernate();
  }

  /** Notes a use that has ended, after which a waiting session may take the seat. */
  touch(): void {
    this.lastUse = Date.now();
    this.seat?.worker.observer.freed();
  }

  /** The agent's id for this session, or for the child of it that a client named. */
  agentsId(seat: Seat, sessionId: string): string | undefined {
    const child = agentsIdOfChild(sessionId);
    if (child === undefined) return seat.sessionId;
    if (seat.worker.link.isRouted(child, seat)) return child;
    throw new Refusal(
      "session_not_found",
      "This child session is no longer running. Use its parent session.",
    );
  }

  hibernate(): void {
    const { seat } = this;
    this.onExit();
    seat?.leave();
  }

  /** Wait for this before hibernating, since a restore that is cut short counts as failed. */
  async restored(): Promise<void> {
    if (this.isRestoring) await this.waking;
  }

  sweep(now: number): void {
    const { idleSince, seat } = this;
    if (idleSince === undefined || !seat) return;
    const { idle, stale } = this.session.services.config.timeouts;
    const patience = seat.worker.isRetired ? 0 : canRestore(seat) ? idle : stale;
    if (now - idleSince >= patience) this.hibernate();
  }

  onNotification(method: string, params: Params): void {
    if (this.state.type === "hibernating" || this.isRestoring) return;
    this.lastUse = Date.now();
    this.session.updates.relay(this.state.seat, method, params);
  }

  onRequest(method: string, params: Params, { signal }: Incoming): Promise<unknown> {
    return this.session.agentRequest(method, this.session.updates.withOurIds(this.seat, params), signal);
  }

  onLoss(error: Refusal): void {
    this.session.logger.warn({ code: error.reason }, "an update from the agent was dropped");
    this.session.turn?.cancel(error);
  }

  onExit(): void {
    this.state = { type: "hibernating" };
    this.session.questions.withdrawAll();
  }

  trace(line: string): void {
    const { store } = this.session.services;
    const { key } = this.session.record;
    // A trace is an aid, and no reason to fail a turn.
    store.traces.add(key, line).catch(ignore);
    if (this.traceLines++ % TRACE_LINES_BETWEEN_TRIMS === 0) store.traces.trim(key).catch(ignore);
  }

  /** One attempt at a time. It goes on if the caller stops waiting, unless it has no worker yet. */
  private wake(call: Call, fork?: Fork): Promise<Seat> {
    const attempt = this.waking.then(async () => {
      if (this.state.type === "seated") return this.state.seat;
      await this.session.log.claim();
      const { memory } = this.session.details;
      return this.open(call, fork).catch((error: unknown) => {
        // The restore itself may be what kills the agent, so the second try is a fresh session.
        if (isRefusal(error, "agent_exited") && this.session.details.memory !== memory)
          return this.open(call);
        throw error;
      });
    });
    // Without the seat, which would keep its worker in memory after it has exited.
    this.waking = attempt.then(ignore, ignore);
    return unlessAborted(attempt, call.signal);
  }

  private async open(call: Call, fork?: Fork): Promise<Seat> {
    try {
      const seat = await openOnWorker(this.session, call, fork);
      if (this.seat !== seat)
        throw new Refusal("agent_exited", "The session lost its worker as it opened. Try again.");
      this.state = { type: "seated", seat };
      return seat;
    } catch (error) {
      this.hibernate();
      throw error;
    } finally {
      this.touch();
    }
  }
}

function canRestore({ worker }: Seat): boolean {
  return worker.can("resume") || worker.can("load");
}

function toolsOf(hello: Params): string {
  const { fs, terminal } = fieldsOf(hello.clientCapabilities);
  return [fieldsOf(fs).readTextFile, fieldsOf(fs).writeTextFile, terminal].map(Boolean).join();
}
