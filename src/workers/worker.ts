import type { AgentCapabilities, SessionCapabilities } from "@agentclientprotocol/sdk";
import { ACP } from "../../client/methods.ts";
import { ignore } from "../async/waiting.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { type Egress, openEgress } from "../egress/egress.ts";
import type { CallingSession } from "../egress/host-gate.ts";
import type { GitOrigin } from "../egress/origin.ts";
import type { Backend, Environment } from "../environments/environment.ts";
import { type Launch, launch } from "../launch/launch.ts";
import { namedLimitsOf } from "../launch/limits.ts";
import type { LaunchSpec } from "../launch/spec.ts";
import { secretsOfRepository, type Task } from "../launch/task.ts";
import { credentialsIn, secretsOf } from "../launch/variables.ts";
import { logIfFault, Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params, stringOf } from "../rpc/message.ts";
import type { Share } from "../users/shares.ts";
import type { User } from "../users/user.ts";
import { BackgroundJobs } from "./background-jobs.ts";
import type { WorkerContext } from "./context.ts";
import { Diagnosis, type Verdict } from "./diagnosis.ts";
import { AgentFailure, causeOf } from "./failure.ts";
import { AgentProcess } from "./process.ts";
import { StartProgress } from "./progress.ts";
import { Router } from "./router.ts";
import { runScript, startFailed } from "./scripts.ts";
import { Scrubber } from "./scrub.ts";
import { type BoundSession, Slot } from "./slot.ts";
import { Wiretap } from "./wiretap.ts";

const MAX_STRAY_LINES_LOGGED = 20;

export type WorkerState =
  | { type: "spare"; early?: { profile: string; ready: Promise<void> } }
  /** `profile` is the `initialize` that it was given, and `sharingKey` the set-up that its sessions have in common. */
  | { type: "serving"; profile: string; sharingKey?: string; ready: Promise<void> }
  | { type: "stopping"; reason: Refusal };

/** A slot that can be used once `ready` resolves. */
export interface Booking {
  slot: Slot;
  ready: Promise<void>;
}

export interface WorkerObserver {
  started(worker: Worker, profile: string): void;
  failed(phase: Verdict["phase"], summary: string, error?: Refusal): void;
  /** It was stopped between this session's turns, so its user has not heard why. */
  stoppedUnnoticed(sessionId: string, reason: Refusal): void;
  finishedTurn(): void;
  signedOut(): void;
  /** A slot, or the whole process, has come free. */
  freed(): void;
  gone(worker: Worker): void;
}

/** One agent process, which serves one user for its whole life, and at most one checkout. */
export class Worker {
  state: WorkerState = { type: "spare" };
  readonly slots = new Set<Slot>();
  readonly spec: LaunchSpec;
  readonly router: Router;
  readonly share: Share;
  readonly scrubber = new Scrubber();
  readonly progress = new StartProgress();
  /** The agent's answer to `initialize`. */
  initializeResult?: Params;
  /** The `authenticate` that it was last given. */
  signIn?: { params: Params; done: Promise<unknown> };
  /** How many more sessions it may open. */
  sessionsLeft: number;
  /** Its settings are out of date, so its sessions leave as soon as they are idle. */
  isRetired = false;
  emptySince = Date.now();
  readonly startedAt = performance.now();
  process?: AgentProcess;
  egress?: Egress;
  private readonly backend: Backend;
  private readonly diagnosis: Diagnosis;
  private readonly started: Promise<void>;
  /** Ends the pull of an image, or the repository's `start`. */
  private readonly stopping = new AbortController();
  private launch?: Launch;
  private stopped?: Promise<void>;
  /** A restore waits for this, so that it cannot overtake the close of the same session. */
  private closing?: Promise<void>;
  private strayLines = 0;
  private tracked?: Disposable;

  constructor(
    readonly agent: AgentConfig,
    readonly user: User,
    private readonly context: WorkerContext,
    readonly observer: WorkerObserver,
    /** It starts only `after` that has settled. */
    { task, after }: { task?: Task; after?: Promise<unknown> } = {},
  ) {
    const { sessionsPerProcess, retireAfter } = agent.pool;
    this.sessionsLeft = retireAfter ?? (sessionsPerProcess === 1 ? 1 : 8 * sessionsPerProcess);
    this.spec = context.launcher.specOf(agent, user, task);
    this.backend = context.launcher.backendOf(this.spec);
    this.diagnosis = new Diagnosis(this, this.backend, context);
    this.share = context.shares.of(user.name);
    this.scrubber.learn([secretsOf(agent), task && secretsOfRepository(context.config, task.repository)]);
    this.router = new Router(this, agent.trace ? new Wiretap(this.scrubber) : undefined);
    this.started = this.start(after);
  }

  /** Where the agent runs, from its start until it is stopped. Other programs, such as a shell, can join it there. */
  get environment(): Environment | undefined {
    return this.process && this.state.type !== "stopping" ? this.launch?.environment : undefined;
  }

  /** What its environment was opened from. */
  get environmentSpec(): Launch["spec"] | undefined {
    return this.launch?.spec;
  }

  /** The variables that a person's tools or a project's servers in its environment must not pick up. */
  get credentials(): string[] {
    return credentialsIn(this.launch?.spec.variables ?? {}, this.agent, this.spec.task?.env);
  }

  get startTimeout(): number {
    return this.context.config.timeouts.start;
  }

  get sessions(): BoundSession[] {
    return [...this.slots].map((slot) => slot.session).filter((session) => session !== undefined);
  }

  get sessionIds(): string[] {
    return this.sessions.map(({ id }) => id);
  }

  get origins(): GitOrigin[] {
    return this.sessions.flatMap(({ origin }) => origin ?? []);
  }

  get callingSession(): CallingSession | undefined {
    const sessions = this.sessions.map(({ network }) => network);
    return sessions.find(({ isAtWork }) => isAtWork) ?? sessions[0];
  }

  get canRestore(): boolean {
    return this.can("resume") || this.can("load");
  }

  /** One of the agent's `sessionCapabilities`, or `load`. */
  can(ability: "load" | keyof SessionCapabilities): boolean {
    const abilities = fieldsOf<AgentCapabilities>(this.initializeResult?.agentCapabilities);
    return Boolean(
      ability === "load"
        ? abilities.loadSession
        : fieldsOf<SessionCapabilities>(abilities.sessionCapabilities)[ability],
    );
  }

  /** Whether it is a spare that a client with this profile can have. */
  isSpareFor(profile: string | undefined): boolean {
    return this.state.type === "spare" && (!this.state.early || this.state.early.profile === profile);
  }

  /** From now on, this spare is of use only to a client with this profile. */
  initializeEarly(profile: string): void {
    if (this.state.type !== "spare" || this.state.early) return;
    this.state.early = { profile, ready: this.initialize(new Slot(this), profile) };
    this.state.early.ready.catch(logIfFault);
  }

  /** The first slot initializes the agent, unless that was done early. */
  assign(profile: string, sharingKey?: string, session?: BoundSession): Booking {
    if (this.state.type === "stopping") throw this.state.reason;
    const slot = new Slot(this, session);
    this.slots.add(slot);
    if (this.state.type === "spare") {
      const initialized = this.state.early?.ready ?? this.initialize(slot, profile);
      const ready = initialized.then(() => this.observer.started(this, profile));
      this.state = { type: "serving", profile, ready };
    }
    this.state.sharingKey ??= sharingKey;
    if (session) this.sessionsLeft--;
    return { slot, ready: this.state.ready.then(() => this.closing) };
  }

  vacate(slot: Slot): void {
    if (!this.slots.delete(slot)) return;
    this.router.unroute(slot);
    // A session that never opened has not used the worker up.
    if (slot.session && slot.sessionId === undefined) this.sessionsLeft++;
    if (this.slots.size === 0) this.emptySince = Date.now();
    // A checkout has one session, so no other could use its worker.
    const isUsedUp = this.isRetired || this.sessionsLeft <= 0 || this.spec.task !== undefined;
    if (this.slots.size === 0 && isUsedUp) void this.stop();
    else if (slot.sessionId !== undefined && this.can("close")) this.closeSession(slot.sessionId);
    this.observer.freed();
  }

  /** Call it before a session's first prompt here. */
  watchJobs(): BackgroundJobs | undefined {
    return this.launch && new BackgroundJobs(this.launch.environment.watchJobs(), this.observer.freed);
  }

  /** It opens no more sessions, and stops when the last one has left. */
  retire(): void {
    this.isRetired = true;
    if (this.slots.size === 0) void this.stop();
  }

  /** It answered "authentication required", and would not see a login that is made elsewhere. */
  onSignedOut(): void {
    this.observer.signedOut();
    this.retire();
  }

  giveUpOn(slot: Slot, method: string): Refusal {
    const verdict = this.diagnosis.ofSilence(method);
    const hasNeighbours = [...this.slots].some((other) => other !== slot && other.session && other.sessionId);
    if (hasNeighbours) this.retire();
    else this.die(verdict);
    return verdict.error;
  }

  /** Open requests fail at once with the reason. Resolves when all its processes are gone. */
  stop(
    reason = new Refusal("agent_exited", `The agent "${this.agent.name}" was stopped. Try again.`),
  ): Promise<void> {
    if (this.state.type !== "stopping") {
      this.state = { type: "stopping", reason };
      this.router.close(reason);
      this.stopping.abort(reason);
      const { sessions } = this;
      this.slots.clear();
      for (const session of sessions) session.onExit();
    }
    this.stopped ??= this.started.then(async () => {
      this.egress?.close();
      await (this.process?.stop() ?? this.launch?.environment.close());
      await this.launch?.dispose().catch(logIfFault);
      this.tracked?.[Symbol.dispose]();
      this.observer.gone(this);
    });
    return this.stopped;
  }

  write(text: string): void {
    if (this.process?.send(text) !== false) return;
    this.onBroken(
      new Refusal("agent_stalled", "The agent stopped reading its input, and was stopped. Try again."),
    );
  }

  /** Takes text on stdout that is not JSON-RPC. */
  onStray(text: string): void {
    if (text.trim() === "" || ++this.strayLines > MAX_STRAY_LINES_LOGGED) return;
    const line = this.scrubber.scrub(text.slice(0, 4096)).slice(0, 200);
    this.context.logger.warn({ ...this.logFields(), line }, "skipped agent output that is not JSON-RPC");
  }

  /** Something was lost and nobody can say whose, so no session on this worker is whole. */
  onBroken(error: Refusal): void {
    if (this.state.type === "stopping") return;
    this.context.logger.warn({ ...this.logFields(), code: error.reason }, "stopping a worker");
    void this.stop(error);
  }

  private async start(after?: Promise<unknown>): Promise<void> {
    const { user, agent, spec, backend } = this;
    const { resources, logger, config } = this.context;
    const { runsImages } = backend;
    const { report } = this.progress;
    const bounds = { timeout: config.timeouts.checkout, signal: this.stopping.signal };
    try {
      await Promise.all([resources.killing, after]);
      this.egress = await openEgress(this, this.context);
      this.scrubber.learn(this.egress?.listener.key);
      this.launch = await launch(backend, spec, this.egress, {
        ...bounds,
        onPull: (line) => report("pull", `${line}\n`),
      });
      const { environment, command, temp, warning } = this.launch;
      const limits = namedLimitsOf(spec);
      this.tracked = resources.track({
        user,
        agent: agent.name,
        limits: runsImages ? undefined : limits,
        environment,
        temp,
        stop: (reason) => this.onOveruse(reason),
      });
      if (spec.task?.start) {
        const { start, folder, repository } = spec.task;
        const { scrubber, credentials: withheld } = this;
        const place = { ...bounds, environment, runsImages, folder, limits, scrubber, withheld };
        report("start", "");
        const result = await runScript(place, "start", start, (output) => report("start", output));
        if (result.exitCode !== 0) throw startFailed(repository, result);
      }
      this.process = new AgentProcess(await environment.start(command), environment, this);
      logger.debug(this.logFields(), "worker started");
      if (warning) logger.warn(this.logFields(), warning);
      void this.process.exited.then((exit) => this.die(this.diagnosis.ofExit(exit)));
    } catch (error) {
      this.die(this.diagnosis.ofStart(error, this.launch !== undefined));
    } finally {
      this.progress.end();
    }
  }

  private async initialize(slot: Slot, profile: string): Promise<void> {
    await this.started;
    try {
      const initializeParams: Params = JSON.parse(profile);
      this.scrubber.learn(initializeParams._meta);
      const answer = fieldsOf(await slot.setUp(ACP.initialize, initializeParams));
      this.checkVersion(answer.protocolVersion, initializeParams.protocolVersion);
      this.initializeResult = answer;
    } catch (error) {
      if (this.state.type === "spare") this.observer.failed("spare", "it refused initialize");
      // An agent is initialized only once, so one that refuses is of no further use.
      void this.stop();
      throw error;
    }
  }

  private checkVersion(spoken: unknown, wanted: unknown): void {
    if (spoken === undefined || stringOf(spoken) === stringOf(wanted)) return;
    const verdict = this.diagnosis.ofVersion(spoken, wanted);
    this.die(verdict);
    throw verdict.error;
  }

  private closeSession(sessionId: string): void {
    const closed = new Slot(this).setUp(ACP.closeSession, { sessionId }).catch(logIfFault);
    this.closing = Promise.all([this.closing, closed]).then(ignore);
  }

  private onOveruse(reason: Refusal): void {
    for (const { id, network } of this.sessions)
      if (!network.isAtWork) this.observer.stoppedUnnoticed(id, reason);
    void this.stop(reason);
  }

  private die({ error, summary, phase }: Verdict): void {
    if (this.state.type === "stopping") return;
    // Nobody else hears why a spare has not started.
    const reason = error instanceof AgentFailure ? undefined : causeOf(error);
    this.context.logger.warn({ ...this.logFields(), reason }, `worker failed: ${summary}`);
    this.observer.failed(phase, summary, error);
    void this.stop(error);
  }

  private logFields(): object {
    const { agent, user, spec, process } = this;
    return { agent: agent.name, user: user.name, repository: spec.task?.repository, worker: process?.id };
  }
}
