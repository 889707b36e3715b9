import type { AgentConfig } from "../config/agent-schema.ts";
import { secretsOf } from "../launch/environment.ts";
import type { Launch } from "../launch/launcher.ts";
import { messageOf, Refusal } from "../rpc/errors.ts";
import { MAX_MESSAGE_BYTES } from "../rpc/limits.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import { ignore } from "../rpc/waiting.ts";
import type { Services } from "../services.ts";
import type { User } from "../users/user.ts";
import { newMarker } from "./descendants.ts";
import { Link } from "./link.ts";
import { AgentProcess, type Exit } from "./process.ts";
import { Scrubber } from "./scrub.ts";
import { Seat, type Tenant } from "./seat.ts";
import { Wiretap } from "./wiretap.ts";

const MAX_UNREAD_BYTES = 4 * MAX_MESSAGE_BYTES;
const MAX_STRAY_LINES_LOGGED = 20;

export type WorkerState =
  | { type: "spare"; early?: { profile: string; ready: Promise<void> } }
  /** `profile` is the `initialize` that it was given, and `place` the cwd and MCP servers of its sessions. */
  | { type: "serving"; profile: string; place?: string; ready: Promise<void> }
  | { type: "stopping"; reason: Refusal };

/** A seat that can be used once `ready` resolves. */
export interface Booking {
  seat: Seat;
  ready: Promise<void>;
}

export interface WorkerObserver {
  started(worker: Worker, profile: string): void;
  failed(phase: "spare" | "start" | "run", summary: string): void;
  finishedTurn(): void;
  /** A seat, or the whole process, has come free. */
  freed(): void;
  gone(worker: Worker): void;
}

/** One agent process, which serves one user for its whole life. */
export class Worker {
  state: WorkerState = { type: "spare" };
  readonly seats = new Set<Seat>();
  readonly link: Link;
  readonly scrubber = new Scrubber();
  /** The agent's answer to `initialize`. */
  greeting?: Params;
  /** The `authenticate` that it was last given. */
  signIn?: { params: Params; done: Promise<unknown> };
  /** How many more sessions it may open. */
  sessionsLeft: number;
  /** Its settings are out of date, so its sessions leave as soon as they are idle. */
  isRetired = false;
  emptySince = Date.now();
  process?: AgentProcess;
  private readonly launched: Promise<void>;
  private stopped?: Promise<void>;
  /** A restore waits for this, so that it cannot overtake the close of the same session. */
  private closing?: Promise<void>;
  private strayLines = 0;

  constructor(
    readonly agent: AgentConfig,
    readonly user: User,
    private readonly services: Services,
    readonly observer: WorkerObserver,
  ) {
    const { sessionsPerProcess, retireAfter } = agent.pool;
    this.sessionsLeft = retireAfter ?? (sessionsPerProcess === 1 ? 1 : 8 * sessionsPerProcess);
    this.scrubber.learn(secretsOf(agent));
    this.link = new Link(this, agent.trace ? new Wiretap(this.scrubber) : undefined);
    this.launched = this.launch();
  }

  get startTimeout(): number {
    return this.services.config.timeouts.start;
  }

  get tenants(): Tenant[] {
    return [...this.seats].flatMap((seat) => seat.tenant ?? []);
  }

  /** One of the agent's `sessionCapabilities`, or `load`. */
  can(ability: "load" | "resume" | "close" | "fork"): boolean {
    const abilities = fieldsOf(this.greeting?.agentCapabilities);
    return Boolean(
      ability === "load" ? abilities.loadSession : fieldsOf(abilities.sessionCapabilities)[ability],
    );
  }

  /** Whether it is a spare that a client with this profile can have. */
  isSpareFor(profile: string | undefined): boolean {
    return this.state.type === "spare" && (!this.state.early || this.state.early.profile === profile);
  }

  /** From now on, this spare is of use only to a client with this profile. */
  initializeEarly(profile: string): void {
    if (this.state.type !== "spare" || this.state.early) return;
    this.state.early = { profile, ready: this.initialize(new Seat(this), profile) };
    this.state.early.ready.catch(ignore);
  }

  /** The first seat initializes the agent, unless that was done early. */
  seat(profile: string, place?: string, tenant?: Tenant): Booking {
    if (this.state.type === "stopping") throw this.state.reason;
    const seat = new Seat(this, tenant);
    this.seats.add(seat);
    if (this.state.type === "spare") {
      const initialized = this.state.early?.ready ?? this.initialize(seat, profile);
      const ready = initialized.then(() => this.observer.started(this, profile));
      this.state = { type: "serving", profile, ready };
    }
    this.state.place ??= place;
    if (tenant) this.sessionsLeft--;
    return { seat, ready: this.state.ready.then(() => this.closing) };
  }

  vacate(seat: Seat): void {
    if (!this.seats.delete(seat)) return;
    this.link.unroute(seat);
    // A session that never opened has not used the worker up.
    if (seat.tenant && seat.sessionId === undefined) this.sessionsLeft++;
    if (this.seats.size === 0) this.emptySince = Date.now();
    if (this.seats.size === 0 && (this.isRetired || this.sessionsLeft <= 0)) void this.stop();
    else if (seat.sessionId !== undefined && this.can("close")) this.closeSession(seat.sessionId);
    this.observer.freed();
  }

  /** It opens no more sessions, and stops when the last one has left. */
  retire(): void {
    this.isRetired = true;
    if (this.seats.size === 0) void this.stop();
  }

  giveUpOn(seat: Seat, method: string): Refusal {
    const summary = `it did not answer ${method} within ${this.startTimeout / 1000} s`;
    const fix = "If it is only slow, raise timeouts.start; else check that its command speaks ACP on stdio.";
    const error = this.failure(
      summary,
      { code: null, signal: null, stderr: this.process?.stderrTail ?? "" },
      fix,
    );
    const hasNeighbours = [...this.seats].some((other) => other !== seat && other.tenant && other.sessionId);
    if (hasNeighbours) this.retire();
    else this.die(error, summary, "start");
    return error;
  }

  /** Open requests fail at once with the reason. Resolves when all its processes are gone. */
  stop(
    reason = new Refusal("agent_exited", `The agent "${this.agent.name}" was stopped. Try again.`),
  ): Promise<void> {
    if (this.state.type !== "stopping") {
      this.state = { type: "stopping", reason };
      this.link.close(reason);
      const { tenants } = this;
      this.seats.clear();
      for (const tenant of tenants) tenant.onExit();
    }
    this.stopped ??= this.launched.then(() => this.process?.stop()).then(() => this.observer.gone(this));
    return this.stopped;
  }

  write(text: string): void {
    this.process?.send(text);
    if ((this.process?.unread ?? 0) <= MAX_UNREAD_BYTES) return;
    this.onBroken(
      new Refusal("agent_stalled", "The agent stopped reading its input, and was stopped. Try again."),
    );
  }

  onStray(text: string): void {
    if (text.trim() === "" || ++this.strayLines > MAX_STRAY_LINES_LOGGED) return;
    const line = this.scrubber.scrub(text.slice(0, 4096)).slice(0, 200);
    this.services.logger.warn({ ...this.logFields(), line }, "skipped agent output that is not JSON-RPC");
  }

  onBroken(error: Refusal): void {
    this.services.logger.warn({ ...this.logFields(), code: error.reason }, "stopping a worker");
    void this.stop(error);
  }

  private async launch(): Promise<void> {
    try {
      const launch = await this.services.launcher.prepare(this.agent, this.user);
      this.process = new AgentProcess(launch, newMarker(this.services.config.dataDir), this.link);
      this.services.logger.debug(this.logFields(), "worker started");
      if (launch.warning) this.services.logger.warn(this.logFields(), launch.warning);
      void this.process.exited.then((exit) => this.onExit(exit, launch));
    } catch (error) {
      const exit = { code: null, signal: null, stderr: "" };
      const summary = "it could not be started";
      this.die(error instanceof Refusal ? error : this.failure(summary, exit, messageOf(error)), summary);
    }
  }

  private async initialize(seat: Seat, profile: string): Promise<void> {
    await this.launched;
    try {
      const hello: Params = JSON.parse(profile);
      this.scrubber.learn(hello._meta);
      this.greeting = fieldsOf(await seat.setUp("initialize", hello));
    } catch (error) {
      if (this.state.type === "spare") this.observer.failed("spare", "it refused initialize");
      // An agent is initialized only once, so one that refuses is of no further use.
      void this.stop();
      throw error;
    }
  }

  private closeSession(sessionId: string): void {
    const closed = new Seat(this).setUp("session/close", { sessionId }).catch(ignore);
    this.closing = Promise.all([this.closing, closed]).then(ignore);
  }

  private onExit(exit: Exit, launch: Launch): void {
    const summary = exit.signal ? `it was killed by ${exit.signal}` : `it exited with status ${exit.code}`;
    const fix = launch.explainExit({ ...exit, started: this.greeting !== undefined });
    this.die(this.failure(summary, exit, fix), summary);
  }

  private die(
    error: Refusal,
    summary: string,
    phase: "start" | "run" = this.greeting ? "run" : "start",
  ): void {
    if (this.state.type === "stopping") return;
    this.services.logger.warn(this.logFields(), `worker failed: ${summary}`);
    this.observer.failed(this.state.type === "spare" ? "spare" : phase, summary);
    void this.stop(error);
  }

  private failure(summary: string, exit: Exit, fix?: string): Refusal {
    const stderr = this.scrubber.scrub(exit.stderr).trim();
    const advice =
      fix ?? (this.greeting ? "Send the request again to start it afresh." : "Run `acp-gateway check`.");
    const lastWords = stderr ? `\nIts last output:\n${stderr.slice(-1000)}` : "";
    return new Refusal(
      "agent_exited",
      `The agent "${this.agent.name}" failed: ${summary}. ${advice}${lastWords}`,
      {
        agent: this.agent.name,
        exitCode: exit.code,
        signal: exit.signal,
        stderr,
      },
    );
  }

  private logFields(): object {
    return { agent: this.agent.name, user: this.user.name, worker: this.process?.pid };
  }
}
