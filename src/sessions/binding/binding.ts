import { ignore, unlessAborted } from "../../async/waiting.ts";
import type { AgentConfig } from "../../config/agent-schema.ts";
import type { CallingSession } from "../../egress/host-gate.ts";
import type { GitOrigin } from "../../egress/origin.ts";
import { isAuthRequired, isRefusal, logIfFault, Refusal } from "../../rpc/errors.ts";
import { fieldsOf, type Params } from "../../rpc/message.ts";
import type { Incoming } from "../../rpc/peer.ts";
import type { BoundSession, ClientPeer, Slot } from "../../workers/slot.ts";
import type { Client, ClientRequest } from "../client.ts";
import type { SessionContext } from "../context.ts";
import type { SessionLog } from "../log/log.ts";
import { agentsIdOfChild } from "../turns/child-ids.ts";
import { type Preface, withHouseRules } from "./house-rules.ts";
import { type Fork, openAgentSession } from "./open.ts";
import { checkRefusedFiles } from "./refused-files.ts";
import { ReplayFilter } from "./replay-filter.ts";
import { profileOf, type Secrets, secretsIn, sharingKeyOf, wholeSetup } from "./setup.ts";

type BindingState =
  | { type: "hibernating" }
  | { type: "opening"; slot: Slot; replay: ReplayFilter }
  /** `isOutdated`: the session's set-up has changed since the agent was given it. */
  | { type: "bound"; slot: Slot; isOutdated: boolean; preface?: Preface };

/** Where what the agent says goes. */
interface BindingEvents {
  /** A turn, a question or an operation on its files is under way. */
  isNeeded(): boolean;
  readInstructionFiles(agent: AgentConfig): Promise<string[]>;
  network(): CallingSession;
  onNotification(slot: Slot, method: string, params: Params): void;
  onRequest(slot: Slot | undefined, method: string, params: Params, signal: AbortSignal): Promise<unknown>;
  onLoss(error: Refusal): void;
  onUnbound(): void;
}

/** A session's hold on a worker. It ends and begins again, and the session's clients do not notice. */
export class Binding implements BoundSession {
  private state: BindingState = { type: "hibernating" };
  private heldSecrets: Secrets = {};
  private activeUses = 0;
  private lastUse = Date.now();
  private waking: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly log: SessionLog,
    private readonly context: SessionContext,
    private readonly events: BindingEvents,
    readonly origin?: GitOrigin,
  ) {}

  get id(): string {
    return this.log.record.id;
  }

  get slot(): Slot | undefined {
    return this.state.type === "hibernating" ? undefined : this.state.slot;
  }

  /** The part of the session's set-up that is never stored. */
  get secrets(): Secrets {
    return this.heldSecrets;
  }

  /** Instructions that the agent has yet to be sent. */
  get preface(): Preface | undefined {
    const preface = this.state.type === "bound" ? this.state.preface : undefined;
    return preface?.digest === this.log.record.details.prefaced ? undefined : preface;
  }

  get isBusy(): boolean {
    return this.activeUses > 0 || this.events.isNeeded();
  }

  get idleSince(): number | undefined {
    // A subagent or a command that goes on between turns would end with the worker.
    const worksOn = this.log.record.details.runningChildren || this.slot?.jobs?.mayRun;
    return this.isBusy || worksOn || this.state.type !== "bound" ? undefined : this.lastUse;
  }

  get clients(): ClientPeer[] {
    return [...this.log.readers].map((reader) => reader.client).reverse();
  }

  get network(): CallingSession {
    return this.events.network();
  }

  /** Runs the work with the session on a worker, restoring it there first if need be. */
  async use<T>(request: ClientRequest, work: (slot: Slot) => Promise<T>, fork?: Fork): Promise<T> {
    const { state } = this;
    if (this.activeUses === 0 && state.type === "bound" && (state.isOutdated || state.slot.worker.isRetired))
      this.hibernate();
    this.activeUses++;
    try {
      return await work(this.state.type === "bound" ? this.state.slot : await this.wake(request, fork));
    } catch (error) {
      if (isAuthRequired(error)) this.slot?.worker.onSignedOut();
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
    const worker = this.slot?.worker;
    if (worker?.state.type !== "serving" || this.idleSince === undefined || !worker.canRestore) return;
    const promised = fieldsOf(JSON.parse(worker.state.profile).clientCapabilities);
    if (toolsOf(promised) !== toolsOf(client.capabilities)) this.hibernate();
  }

  /** Notes a use that has ended, after which a waiting session may take the slot. */
  touch(): void {
    this.lastUse = Date.now();
    this.slot?.worker.observer.freed();
    if (!this.isBusy && this.slot?.jobs?.mayRun) this.slot.jobs.check();
  }

  /** The agent's id for this session, or for the child of it that a client named. */
  agentsId(slot: Slot, sessionId: string): string | undefined {
    const child = agentsIdOfChild(sessionId);
    if (child === undefined) return slot.sessionId;
    if (slot.worker.router.isRouted(child, slot)) return child;
    throw new Refusal(
      "session_not_found",
      "This child session is no longer running. Use its parent session.",
    );
  }

  hibernate(): void {
    const { slot } = this;
    this.onExit();
    slot?.leave();
  }

  /** Wait for this before hibernating, since a restore that is cut short counts as failed. */
  async restored(): Promise<void> {
    if (this.state.type === "opening" && this.state.replay.isActive) await this.waking;
  }

  sweep(now: number): void {
    if (this.isBusy || this.state.type !== "bound") return;
    const { worker, jobs } = this.state.slot;
    const { idle, stale } = this.context.config.timeouts;
    const quiet = now - this.lastUse;
    const isDue = quiet >= (worker.canRestore ? idle : stale);
    if (worker.isRetired || (isDue && quiet >= stale)) this.hibernate();
    else if (jobs?.mayRun || (isDue && jobs?.isSettled === false)) jobs.check();
    else if (isDue && this.idleSince !== undefined) this.hibernate();
  }

  onNotification(method: string, params: Params): void {
    const { state } = this;
    if (state.type === "hibernating" || (state.type === "opening" && state.replay.drops(params))) return;
    this.lastUse = Date.now();
    this.events.onNotification(state.slot, method, params);
  }

  onRequest(method: string, params: Params, { signal }: Incoming): Promise<unknown> {
    return this.events.onRequest(this.slot, method, params, signal);
  }

  onLoss(error: Refusal): void {
    this.events.onLoss(error);
  }

  onExit(): void {
    this.state = { type: "hibernating" };
    this.events.onUnbound();
  }

  trace(line: string): void {
    // A trace is an aid, and no reason to fail a turn.
    this.context.store.traces.add(this.log.record.key, line).catch(logIfFault);
  }

  /** One attempt at a time. It goes on if the client stops waiting, unless it has no worker yet. */
  private wake(request: ClientRequest, fork?: Fork): Promise<Slot> {
    const attempt = this.waking.then(async () => {
      if (this.state.type === "bound") return this.state.slot;
      await this.log.claim();
      return this.open(request, fork);
    });
    // Without the slot, which would keep its worker in memory after it has exited.
    this.waking = attempt.then(ignore, ignore);
    return unlessAborted(attempt, request.signal);
  }

  private async open(request: ClientRequest, fork?: Fork): Promise<Slot> {
    const { log, context, secrets } = this;
    const { user, initializeParams } = request.client;
    const askedAt = performance.now();
    const replay = new ReplayFilter();
    try {
      const pool = context.pools.get(user, log.record.agent);
      const given = wholeSetup(log.record, secrets, pool);
      // The policy may have changed since the session was made.
      context.gate.checkSetup(user, pool.agent.name, given);
      await checkRefusedFiles(pool.agent, given, user.workspace);
      const profile = profileOf(initializeParams, pool.agent);
      const sharingKey = sharingKeyOf(given);
      const need = {
        user,
        profile,
        session: this,
        sharingKey,
        beside: fork?.source.worker,
        signInFor: request,
      };
      const fileTexts = await this.events.readInstructionFiles(pool.agent);
      const slot = await pool.acquire(need, request.signal);
      this.state = { type: "opening", slot, replay };
      const { setup, preface } = withHouseRules(given, slot.worker, fileTexts);
      slot.worker.scrubber.learn([secretsIn(secrets.mcpServers ?? []), secrets._meta]);
      await openAgentSession({ slot, request, log, setup, replay }, fork);
      if (this.slot !== slot)
        throw new Refusal("agent_exited", "The session lost its worker as it opened. Try again.");
      const { memory, prefaced } = log.record.details;
      if (prefaced && memory !== "whole") log.saveDetails({ prefaced: undefined });
      this.state = { type: "bound", slot, isOutdated: secrets !== this.secrets, preface };
      return slot;
    } catch (error) {
      const refuser = isAuthRequired(error) ? this.slot?.worker : undefined;
      refuser?.onSignedOut();
      this.hibernate();
      // The restore itself may be what kills or hangs the agent, so the next try is a fresh session.
      const restoreFailed = replay.isActive && !isRefusal(error, "turn_interrupted");
      if (restoreFailed) log.saveDetails({ memory: "lost" });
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
