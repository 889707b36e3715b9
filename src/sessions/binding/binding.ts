import { GATEWAY } from "../../../client/methods.ts";
import { ignore, unlessAborted } from "../../async/waiting.ts";
import { stepsTo, throttled } from "../../checkouts/progress.ts";
import { taskOf } from "../../checkouts/task.ts";
import type { CallingSession } from "../../egress/host-gate.ts";
import type { GitOrigin } from "../../egress/origin.ts";
import { isAuthRequired, isRefusal, Refusal } from "../../rpc/errors.ts";
import { fieldsOf, type Params } from "../../rpc/message.ts";
import type { BoundSession, Slot } from "../../workers/slot.ts";
import type { Worker } from "../../workers/worker.ts";
import type { Client, ClientRequest } from "../client.ts";
import type { SessionContext } from "../context.ts";
import type { Inbox } from "../inbox/inbox.ts";
import { ReplayFilter } from "../inbox/replay-filter.ts";
import type { Session } from "../session.ts";
import { type Preface, withHouseRules } from "./house-rules.ts";
import { readInstructionFiles } from "./instruction-files.ts";
import { type Fork, openAgentSession } from "./open.ts";
import { checkRefusedFiles } from "./refused-files.ts";
import { profileOf, type Secrets, secretsIn, sharingKeyOf, wholeSetup } from "./setup.ts";

type BindingState =
  | { type: "hibernating" }
  | { type: "opening"; slot: Slot }
  /** `isOutdated`: the session's set-up has changed since the agent was given it. */
  | { type: "bound"; slot: Slot; isOutdated: boolean; preface?: Preface };

/** A session's hold on a worker. It ends and begins again, and the session's clients do not notice. */
export class Binding implements BoundSession {
  readonly id: string;
  private state: BindingState = { type: "hibernating" };
  private heldSecrets: Secrets = {};
  private activeUses = 0;
  private waking: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly session: Pick<
      Session,
      "id" | "record" | "log" | "details" | "gate" | "needsWorker" | "driver"
    >,
    private readonly context: Pick<SessionContext, "config" | "pools" | "gate">,
    readonly inbox: Inbox,
    readonly origin?: GitOrigin,
  ) {
    this.id = session.id;
  }

  get isHibernating(): boolean {
    return this.state.type === "hibernating";
  }

  get slot(): Slot | undefined {
    return this.state.type === "hibernating" ? undefined : this.state.slot;
  }

  get worker(): Worker | undefined {
    return this.slot?.worker;
  }

  /** The part of the session's set-up that is never stored. */
  get secrets(): Secrets {
    return this.heldSecrets;
  }

  /** Instructions that the agent has yet to be sent. */
  get preface(): Preface | undefined {
    const { record } = this.session;
    const preface = this.state.type === "bound" ? this.state.preface : undefined;
    return preface?.digest === record.details.prefaced ? undefined : preface;
  }

  get isBusy(): boolean {
    return this.activeUses > 0 || this.session.needsWorker;
  }

  get idleSince(): number | undefined {
    const { record } = this.session;
    // A subagent or a command that goes on between turns would end with the worker.
    const worksOn = record.details.runningChildren || this.slot?.jobs?.mayRun;
    return this.isBusy || worksOn || this.state.type !== "bound" ? undefined : this.state.slot.usedAt;
  }

  get isRun(): boolean {
    return this.session.driver?.isRun === true;
  }

  get network(): CallingSession {
    return this.inbox.network;
  }

  /** Runs the work with the session on a worker, restoring it there first if need be. */
  async use<T>(request: ClientRequest, work: (slot: Slot) => Promise<T>, fork?: Fork): Promise<T> {
    const { state } = this;
    if (this.activeUses === 0 && state.type === "bound" && (state.isOutdated || this.worker?.isRetired))
      this.hibernate();
    this.activeUses++;
    try {
      return await work(this.state.type === "bound" ? this.state.slot : await this.wake(request, fork));
    } catch (error) {
      if (isAuthRequired(error)) this.worker?.onSignedOut();
      throw error;
    } finally {
      this.activeUses--;
      this.touch();
    }
  }

  /** The agent gets the session's set-up again, with these secrets, at its next use. */
  changeSetup(secrets: Secrets): void {
    this.heldSecrets = secrets;
    if (!this.isBusy) this.hibernate();
    else if (this.state.type === "bound") this.state.isOutdated = true;
  }

  /** Leaves a worker that was promised other files or terminals than this client offers. */
  hibernateIfToolsDiffer(client: Client): void {
    const { worker } = this;
    if (worker?.state.type !== "serving" || this.idleSince === undefined || !worker.canRestore) return;
    const promised = fieldsOf(JSON.parse(worker.state.profile).clientCapabilities);
    if (toolsOf(promised) !== toolsOf(client.capabilities)) this.hibernate();
  }

  /** Notes a use that has ended. */
  touch(): void {
    this.slot?.touch();
    if (!this.isBusy && this.slot?.jobs?.mayRun) this.slot.jobs.check();
  }

  hibernate(): void {
    const { slot } = this;
    this.onExit();
    slot?.leave();
  }

  /** Wait for this before hibernating, since a restore that is cut short counts as failed. */
  async restored(): Promise<void> {
    if (this.state.type === "opening" && this.inbox.replay?.isActive) await this.waking;
  }

  sweep(now: number): void {
    if (this.isBusy || this.state.type !== "bound") return;
    const { worker, jobs, usedAt } = this.state.slot;
    const { idle, stale } = this.context.config.timeouts;
    const quiet = now - usedAt;
    const isDue = quiet >= (worker.canRestore ? idle : stale);
    if (worker.isRetired || (isDue && quiet >= stale)) this.hibernate();
    else if (jobs?.mayRun || (isDue && jobs?.isSettled === false)) jobs.check();
    else if (isDue && this.idleSince !== undefined) this.hibernate();
  }

  onExit(): void {
    this.state = { type: "hibernating" };
    this.inbox.onUnbound();
  }

  /** One attempt at a time. It goes on if the client stops waiting, unless it has no worker yet. */
  private wake(request: ClientRequest, fork?: Fork): Promise<Slot> {
    const attempt = this.waking.then(async () => {
      if (this.state.type === "bound") return this.state.slot;
      await this.session.log.claim();
      return this.open(request, fork);
    });
    // Without the slot, which would keep its worker in memory after it has exited.
    this.waking = attempt.then(ignore, ignore);
    return unlessAborted(attempt, request.signal);
  }

  private async open(request: ClientRequest, fork?: Fork): Promise<Slot> {
    const { context, secrets } = this;
    const { record, log, details, gate } = this.session;
    const { user, initializeParams } = request.client;
    const askedAt = performance.now();
    const replay = new ReplayFilter();
    try {
      const pool = context.pools.get(user, record.agent);
      const given = wholeSetup(record, secrets, pool);
      // The policy may have changed since the session was made.
      context.gate.checkSetup(user, pool.agent.name, given);
      await checkRefusedFiles(pool.agent, given, user.workspace);
      const profile = profileOf(initializeParams, pool.agent);
      const task = record.checkout && taskOf(context.config, record.checkout);
      const need = {
        user,
        profile,
        task,
        session: this,
        sharingKey: sharingKeyOf(given),
        signInFor: request,
        isRun: this.isRun,
      };
      const fileTexts = await readInstructionFiles(pool.agent.instructionFiles, record.cwd, gate);
      const about = { requestId: request.id, repository: task?.repository ?? "" };
      using onProgress = throttled((step) =>
        request.client.notice(GATEWAY.checkoutProgress, { ...about, ...step }),
      );
      const onStep = stepsTo(onProgress);
      const slot = await pool.acquire({ ...need, onStep, beside: fork?.source.worker }, request.signal);
      this.state = { type: "opening", slot };
      this.inbox.replay = replay;
      const { setup, preface } = withHouseRules(given, slot.worker, fileTexts);
      slot.keepSecret([secretsIn(secrets.mcpServers ?? []), secrets._meta]);
      const startTimeout = context.config.timeouts.start;
      await openAgentSession({ slot, request, record, log, details, setup, replay, startTimeout }, fork);
      if (this.slot !== slot)
        throw new Refusal("agent_exited", "The session lost its worker as it opened. Try again.");
      this.state = { type: "bound", slot, isOutdated: secrets !== this.secrets, preface };
      return slot;
    } catch (error) {
      const refuser = isAuthRequired(error) ? this.worker : undefined;
      refuser?.onSignedOut();
      this.hibernate();
      const restoreFailed = replay.isActive && !isRefusal(error, "turn_interrupted");
      if (restoreFailed) details.memory.restoreFailed();
      // A worker that started before the user signed in does not know of it, so a new one gets a try.
      const mayWorkNow = refuser
        ? refuser.startedAt < askedAt && !fork
        : restoreFailed && isRefusal(error, "agent_exited");
      if (mayWorkNow) return await this.open(request);
      throw error;
    } finally {
      this.touch();
    }
  }
}

function toolsOf({ fs, terminal }: Params): string {
  return [fieldsOf(fs).readTextFile, fieldsOf(fs).writeTextFile, terminal].map(Boolean).join();
}
