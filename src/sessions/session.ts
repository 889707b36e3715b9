import { ACP } from "../../client/methods.ts";
import { ignore } from "../async/waiting.ts";
import { type AuditEntry, auditRecordOf, denial } from "../audit.ts";
import { Checkout } from "../checkouts/checkout.ts";
import type { Config } from "../config/schema.ts";
import type { SessionGate } from "../policy/session-gate.ts";
import { logIfFault, type Outcome, Refusal, type RpcError } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { gatewayMetaOf, type Params } from "../rpc/message.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { Reservation } from "../users/byte-quota.ts";
import { type User, userRemoved } from "../users/user.ts";
import { Binding } from "./binding/binding.ts";
import type { Secrets } from "./binding/setup.ts";
import type { ClientRequest, Driver } from "./client.ts";
import type { SessionContext } from "./context.ts";
import { Details } from "./details.ts";
import { announceUndo } from "./files/checkout-actions.ts";
import { Holds } from "./holds/holds.ts";
import { Inbox } from "./inbox/inbox.ts";
import { SessionLog } from "./log/log.ts";
import type { LogWriter } from "./log/writer.ts";
import { Questions } from "./questions.ts";
import { PromptQueue } from "./queue/prompt-queue.ts";
import { checkStorageQuota } from "./quotas.ts";
import {
  busy,
  drivenBusy,
  filesBusy,
  promptIdReused,
  sessionDeleted,
  sessionMoved,
  sessionNotFound,
  shuttingDown,
} from "./refusals.ts";
import { agentsIdOf } from "./turns/child-ids.ts";
import { type Prompt, Turn } from "./turns/turn.ts";

/** About what an idle session takes in memory, besides its details. */
const OWN_BYTES = 2048;

/** One conversation, while it is in memory. It holds its parts, and lets only one turn or file operation run. */
export class Session {
  readonly log: SessionLog;
  readonly details: Details;
  readonly gate: SessionGate;
  readonly questions: Questions;
  readonly inbox: Inbox;
  readonly binding: Binding;
  readonly holds: Holds;
  readonly queue: PromptQueue;
  readonly checkout?: Checkout;
  /** Aborts at the end of a shutdown. */
  readonly stopped: AbortSignal;
  /** Present while an undo, a push, a fork or a `verify` is at work on its files. It never rejects. */
  fileOperation?: Promise<void>;
  /** The files that are being uploaded. Work on the checkout waits for them. */
  readonly uploads = new Set<Promise<unknown>>();
  private cancelFileOperation?: AbortController;
  private readonly reservation: Reservation;
  private secretBytes = 0;
  private running?: Turn;
  private drivenBy?: Driver;

  constructor(
    readonly record: SessionRecord,
    private readonly context: SessionContext,
  ) {
    this.stopped = context.stopped;
    const onClaimed = (openTurn?: number) => {
      this.details.endRunningChildren();
      if (openTurn !== undefined) this.details.addUnsentTurn(openTurn);
    };
    this.log = new SessionLog(record, context, (error) => this.abort(error), onClaimed);
    this.details = new Details(record, this.log);
    if (hasCheckout(record))
      this.checkout = new Checkout(context, record, (undo) => announceUndo(this, undo));
    this.gate = context.gate.forSession({
      record,
      checkout: this.checkout?.folder,
      user: () => this.owner(),
      saveRemembered: (remembered) => this.details.setRemembered(remembered),
    });
    const onAnswered = () => {
      this.running?.noteActivity(false);
      this.binding.touch();
    };
    this.questions = new Questions(this.log, context, onAnswered, (client) => this.queue.hasPromptOf(client));
    this.holds = new Holds(this, context);
    this.queue = new PromptQueue(this, context);
    this.inbox = new Inbox(this, context.store.traces);
    this.binding = new Binding(this, context, this.inbox, this.checkout?.origin);
    this.reservation = context.shares.of(record.owner).settings.reserve();
    this.updateMemoryQuota();
  }

  get id(): string {
    return this.record.id;
  }

  get turn(): Turn | undefined {
    return this.running;
  }

  get driver(): Driver | undefined {
    return this.drivenBy;
  }

  get needsWorker(): boolean {
    return this.isAtWork || this.holds.size > 0;
  }

  private get isAtWork(): boolean {
    return Boolean(this.running ?? this.fileOperation ?? this.drivenBy) || this.questions.size > 0;
  }

  /** Undefined once its owner has been removed. */
  get user(): User | undefined {
    return this.context.users.peek(this.record.owner);
  }

  get timeouts(): Config["timeouts"] {
    return this.context.config.timeouts;
  }

  /** Whether a prompt of this driver's, or of a person's, would start now. Another node may know better. */
  isFreeFor(driver: Driver | undefined): boolean {
    const isHeld = this.drivenBy !== undefined && this.drivenBy !== driver;
    return !(isHeld || this.running || this.fileOperation || this.record.state === "running");
  }

  /** The turn exists from this call on, so a cancel that comes next finds it. */
  startTurn(request: ClientRequest, params: Prompt): Turn {
    if (this.context.draining) throw shuttingDown();
    this.checkIdle();
    this.checkDriver(request.client.driver);
    if (this.record.details.promptIds?.includes(gatewayMetaOf(params).promptId)) throw promptIdReused();
    this.gate.checkClientMessage(ACP.prompt, params);
    if (this.questions.prompter !== request.client.uid) this.binding.hibernateIfToolsDiffer(request.client);
    this.questions.prompter = request.client.uid;
    this.handTo(request.client.driver);
    this.running = new Turn(this, this.context, request, params, () => this.onTurnEnd());
    return this.running;
  }

  /** Keeps the prompt for when the session is free. Its `outcome` is that of the turn which takes it. */
  queuePrompt(request: ClientRequest, params: Prompt): Promise<{ outcome: Promise<Outcome> }> {
    if (this.context.draining) throw shuttingDown();
    this.gate.checkClientMessage(ACP.prompt, params);
    return this.queue.add(request, params);
  }

  /** Throws if another driver has the session. */
  handTo(driver: Driver | undefined): void {
    if (!driver || driver === this.drivenBy) return;
    this.checkDriver(driver);
    this.drivenBy = driver;
    driver.onSession(this);
  }

  letGo(driver: Driver): void {
    if (driver !== this.drivenBy) return;
    this.drivenBy = undefined;
    this.onFree();
  }

  /** Runs work that no turn may overlap, on any node. In a shutdown, only a run's last steps (`endsRun`) are let in. */
  async betweenTurns<T>(
    work: (writer: LogWriter, cancel: AbortController) => Promise<T>,
    { endsRun = false } = {},
  ): Promise<T> {
    if (this.context.draining && !endsRun) throw shuttingDown();
    this.checkIdle();
    const cancel = new AbortController();
    this.cancelFileOperation = cancel;
    const done = Promise.all([this.log.claim(), Promise.allSettled(this.uploads)])
      .then(([writer]) => work(writer, cancel))
      .finally(() => {
        this.fileOperation = this.cancelFileOperation = undefined;
        this.onFree();
      });
    this.fileOperation = done.then(ignore, ignore);
    return done;
  }

  /** Cancels the turn, the `verify` or the push, on whichever node it runs. `params` may name a child of this session. */
  cancel(params: Params = { sessionId: this.id }): void {
    if (!this.log.writer)
      this.context.cluster?.announce({ type: "cancel", sessionId: String(params.sessionId) });
    const isOwn = params.sessionId === this.id;
    if (isOwn) this.cancelFileOperation?.abort(new Refusal("request_cancelled", "It was cancelled."));
    if (isOwn && this.running) this.running.cancel(undefined, params);
    else {
      // A child, or work that goes on between turns.
      if (this.log.writer) this.questions.cancelForPeople(isOwn ? undefined : params.sessionId);
      const { slot } = this.binding;
      const sessionId = slot && agentsIdOf(slot, params.sessionId);
      if (sessionId !== undefined) slot?.notify(ACP.cancel, { ...params, sessionId });
    }
  }

  /** Ends the turn at once, and takes the session from its agent. */
  abort(error: RpcError): void {
    const { worker } = this.binding;
    this.holds.endAll(error);
    // The agent may ignore the cancel and go on changing files, so a shared worker must end as well.
    if (this.running) worker?.retire();
    this.running?.interrupt(error);
    this.binding.hibernate();
  }

  /** Ends any turn and gives up the worker, on whichever node they are. The log stays. */
  async close(): Promise<void> {
    this.holds.endAll(new Refusal("environment_closed", "A client has closed the session. Open this again."));
    do {
      this.running?.cancel();
      await this.running?.ended;
      if (this.context.cluster) await this.log.claim("cancel");
      await this.binding.restored();
    } while (this.running);
    this.binding.hibernate();
  }

  /** Lets another node take the session, unless it is at work here. A shell or a forward must not hold up a prompt there. */
  release(): void {
    if (this.log.writer && !this.isAtWork) this.holds.endAll(sessionMoved());
    if (!this.log.writer?.isIdle || this.binding.isBusy) return;
    this.binding.hibernate();
    this.log.release();
  }

  changeSetup(secrets: Secrets): void {
    this.binding.changeSetup(secrets);
    this.secretBytes = sizeOf(secrets);
    this.updateMemoryQuota();
  }

  /** Throws unless its owner has room for a file of this size. */
  async admitUpload(bytes: number): Promise<void> {
    const { user } = this;
    const { store, resources } = this.context;
    if (user) await checkStorageQuota(store.sessions, user, bytes);
    // An empty one can only free room.
    if (user && bytes > 0) await resources.admit(user, bytes);
  }

  audit(entry: AuditEntry): void {
    this.context.audit(auditRecordOf(this.record, entry));
  }

  /** It is being dropped from memory. */
  unload(): void {
    this.reservation.release();
    this.holds.endAll(sessionDeleted());
    this.queue.fail(sessionNotFound());
    void this.checkout?.stop(sessionNotFound());
    for (const reader of this.log.readers) reader.drop();
  }

  sweep(now: number): void {
    this.updateMemoryQuota();
    this.running?.sweep(now);
    this.questions.sweep(now);
    this.holds.review();
    this.binding.sweep(now);
    if (!this.queue.isEmpty) this.queue.refreshSoon();
    if (this.log.needsRecovery && !this.running) this.log.recover().catch(logIfFault);
    else if (this.context.cluster && this.binding.isHibernating && this.holds.size === 0) this.release();
  }

  private checkIdle(): void {
    if (this.running) throw busy();
    if (this.fileOperation) throw filesBusy();
  }

  private checkDriver(driver: Driver | undefined): void {
    if (this.drivenBy && this.drivenBy !== driver) throw drivenBusy();
  }

  private onTurnEnd(): void {
    this.running = undefined;
    // A subagent outlives the turn that started it, and so do its questions.
    this.questions.cancelForPeople(this.id);
    this.inbox.endApprovalsIfIdle();
    this.onFree();
  }

  private onFree(): void {
    this.binding.touch();
    this.queue.wake();
  }

  private owner(): User {
    const user = this.context.users.find(this.record.owner);
    if (user) return user;
    this.audit(denial("permission", "the user was removed", {}));
    throw userRemoved();
  }

  /** Counts what it holds toward its owner's share of memory. */
  private updateMemoryQuota(): void {
    this.reservation.set(OWN_BYTES + this.secretBytes + (this.record.details.size ?? 0));
  }
}

function hasCheckout(record: SessionRecord): record is SessionRecord & { checkout: CheckoutRecord } {
  return record.checkout !== undefined;
}
