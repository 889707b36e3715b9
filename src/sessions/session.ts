import { ACP, GATEWAY, GATEWAY_PREFIX } from "../../client/methods.ts";
import { ignore } from "../async/waiting.ts";
import { auditRecordOf, denial } from "../audit.ts";
import { Checkout } from "../checkouts/checkout.ts";
import type { CallingSession } from "../egress/host-gate.ts";
import type { GateClient } from "../policy/permissions.ts";
import type { SessionGate } from "../policy/session-gate.ts";
import { logIfFault, Refusal, type RpcError } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { fieldsOf, gatewayMetaOf, itemsOf, type Params } from "../rpc/message.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { Reservation } from "../users/byte-quota.ts";
import { type User, userRemoved } from "../users/user.ts";
import { Binding } from "./binding/binding.ts";
import { readInstructionFiles } from "./binding/instruction-files.ts";
import type { Secrets } from "./binding/setup.ts";
import type { ClientRequest } from "./client.ts";
import type { SessionContext } from "./context.ts";
import { announceUndo } from "./files/checkout-actions.ts";
import { noticeEntry } from "./log/entries.ts";
import { SessionLog } from "./log/log.ts";
import type { LogWriter } from "./log/writer.ts";
import { type Answer, isForPerson, Questions } from "./questions.ts";
import { busy, claimLost, filesBusy, repeatedPrompt, sessionNotFound, shuttingDown } from "./refusals.ts";
import { endRunningChildren } from "./turns/subagents.ts";
import { type Prompt, Turn } from "./turns/turn.ts";
import { Updates } from "./turns/updates.ts";

/** About what an idle session takes in memory, besides its details. */
const OWN_BYTES = 2048;

/** One conversation, while it is in memory. Its parts share the log, and otherwise talk through callbacks set here. */
export class Session {
  readonly log: SessionLog;
  readonly binding: Binding;
  readonly questions: Questions;
  readonly checkout?: Checkout;
  /** Present while an undo, a push, a fork or a `verify` is at work on its files. It never rejects. */
  fileOperation?: Promise<void>;
  /** The files that are being uploaded. Work on the checkout waits for them. */
  readonly uploads = new Set<Promise<unknown>>();
  private cancelFileOperation?: AbortController;
  private readonly updates: Updates;
  private readonly memory: Reservation;
  private secretBytes = 0;
  private running?: Turn;
  private madeGate?: SessionGate;

  constructor(
    readonly record: SessionRecord,
    readonly context: SessionContext,
  ) {
    this.log = new SessionLog(record, context, (error) => this.abort(error));
    this.checkout = hasCheckout(record)
      ? new Checkout(context, record, (undone) => announceUndo(this.log, undone))
      : undefined;
    this.updates = new Updates(this.log, (update) => {
      if (update.sessionUpdate === "subagent_update") this.endApprovalsIfIdle();
      return this.gate.observe(update);
    });
    this.questions = new Questions(this.log, context, () => {
      this.running?.noteActivity(false);
      this.binding.touch();
    });
    this.binding = new Binding(
      this.log,
      context,
      {
        isNeeded: () =>
          this.running !== undefined || this.questions.size > 0 || this.fileOperation !== undefined,
        network: () => this.network(),
        readInstructionFiles: (agent) => readInstructionFiles(agent.instructionFiles, record.cwd, this.gate),
        onNotification: (slot, method, params) => this.updates.relay(slot, method, params, this.running),
        onRequest: (slot, method, params, signal) =>
          this.agentRequest(method, this.updates.withOurIds(slot, params), signal),
        onLoss: (error) => {
          this.log.warn("an update from the agent was dropped", { code: error.reason });
          this.running?.cancel(error);
        },
        onUnbound: () => {
          this.questions.withdrawAll();
          endRunningChildren(this.log);
          this.madeGate?.endTurn();
        },
      },
      this.checkout?.origin,
    );
    this.memory = context.shares.of(record.owner).settings.reserve();
    this.updateMemoryQuota();
  }

  get id(): string {
    return this.record.id;
  }

  get turn(): Turn | undefined {
    return this.running;
  }

  get gate(): SessionGate {
    this.madeGate ??= this.context.gate.forSession({
      record: this.record,
      checkout: this.checkout?.folder,
      user: () => this.owner(),
      saveRemembered: (remembered) => this.log.saveDetails({ remembered }),
    });
    return this.madeGate;
  }

  private get isAtWork(): boolean {
    return Boolean(this.running || this.record.details.runningChildren);
  }

  /** The turn exists from this call on, so a cancel that comes next finds it. */
  startTurn(request: ClientRequest, params: Prompt): Turn {
    const { log, binding, questions, updates, checkout, context } = this;
    if (context.draining) throw shuttingDown();
    this.checkIdle();
    if (this.record.details.promptIds?.includes(gatewayMetaOf(params).promptId)) throw repeatedPrompt();
    this.gate.checkClientMessage(ACP.prompt, params);
    if (questions.prompter !== request.client.uid) binding.hibernateIfToolsDiffer(request.client);
    questions.prefer(request.client);
    this.running = new Turn({ log, binding, questions, updates, checkout, context }, request, params, () =>
      this.onTurnEnd(),
    );
    return this.running;
  }

  /** Runs work that no turn may overlap, on any node. In a shutdown, only a run's last step (`endsRun`) is let in. */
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
        this.binding.touch();
      });
    this.fileOperation = done.then(ignore, ignore);
    return done;
  }

  /** Cancels the turn or `verify`, on whichever node it runs. `params` may name a child of this session. */
  cancel(params: Params = { sessionId: this.id }): void {
    if (!this.log.writer)
      this.context.cluster?.announce({ type: "cancel", sessionId: String(params.sessionId) });
    const isOwn = params.sessionId === this.id;
    if (isOwn) this.cancelFileOperation?.abort(new Refusal("request_cancelled", "verify was cancelled."));
    if (isOwn && this.running) this.running.cancel(undefined, params);
    else {
      // A child, or work that goes on between turns.
      if (this.log.writer) this.questions.cancelForPeople(isOwn ? undefined : params.sessionId);
      const { slot } = this.binding;
      const sessionId = slot && this.binding.agentsId(slot, String(params.sessionId));
      if (sessionId !== undefined) slot?.worker.router.notify(ACP.cancel, { ...params, sessionId });
    }
  }

  /** Ends the turn at once, and takes the session from its agent. */
  abort(error: RpcError): void {
    // The agent may ignore the cancel and go on changing files, so a shared worker must end as well.
    if (this.running) this.binding.slot?.worker.retire();
    this.running?.interrupt(error);
    this.binding.hibernate();
  }

  /** Ends any turn and gives up the worker, on whichever node they are. The log stays. */
  async close(): Promise<void> {
    do {
      this.running?.cancel();
      await this.running?.ended;
      if (this.context.cluster) await this.log.claim("cancel");
      await this.binding.restored();
    } while (this.running);
    this.binding.hibernate();
  }

  /** Lets another node take the session, unless it is at work here. */
  release(): void {
    if (!this.log.writer?.isIdle || this.binding.isBusy) return;
    this.binding.hibernate();
    this.log.release();
  }

  changeSetup(secrets: Secrets): void {
    this.binding.changeSetup(secrets);
    this.secretBytes = sizeOf(secrets);
    this.updateMemoryQuota();
  }

  /** It is being dropped from memory. */
  unload(): void {
    this.memory.release();
    void this.checkout?.stop(sessionNotFound());
    for (const reader of this.log.readers) reader.drop();
  }

  sweep(now: number): void {
    this.updateMemoryQuota();
    this.running?.sweep(now);
    this.questions.sweep(now);
    this.binding.sweep(now);
    if (this.log.needsRecovery && !this.running) this.log.recover().catch(logIfFault);
    else if (this.context.cluster && !this.binding.slot) this.release();
  }

  /** A request from the agent, put through the policy and then to a client. */
  private async agentRequest(method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    if (method.startsWith(GATEWAY_PREFIX))
      throw new Refusal("method_not_found", `${method} is the gateway's own.`);
    this.running?.noteActivity(isForPerson(method));
    return this.gate.agentRequest(method, params, this.gateClient(method, signal));
  }

  /** What the proxy needs to allow or deny this session's outbound connections. */
  private network(): CallingSession {
    const { isAtWork } = this;
    const questions = () =>
      this.gate.hostQuestions((signal) => this.gateClient(ACP.requestPermission, signal));
    return {
      id: this.id,
      mcpServers: itemsOf(this.record.details.setup.mcpServers),
      isAtWork,
      ask: async (host, rule) => (isAtWork ? questions().ask(host, rule) : this.gate.recallHost(host)),
      noteRefusal: (host, rule) => isAtWork && questions().noteRefusal(host, rule),
    };
  }

  private gateClient(method: string, signal: AbortSignal): GateClient {
    const { log } = this;
    const ask = async (asked: string, question: Params) => {
      // A question must not overtake the updates that came before it.
      await log.writer?.flushed();
      const isMoot = isForPerson(asked) && this.running?.isCancelled;
      const answer = this.questions.ask(asked, question, isMoot ? AbortSignal.abort() : signal);
      if (isForPerson(asked)) this.running?.spans?.waitForPerson(question, answer);
      return answer;
    };
    return {
      hidden: this.running?.hidesAgent ?? false,
      forward: async (question) => (await ask(method, question)).response,
      ask: (question) =>
        ask(ACP.requestPermission, question).then(withWhoDecided, (error: unknown) => ({
          response: logIfFault(error),
          by: "unattended",
        })),
      record: async (decision) => {
        if (!log.writer) throw claimLost();
        log.writer.add(noticeEntry(GATEWAY.permissionDecided, { sessionId: this.id, ...decision }));
        await log.writer.flushed();
      },
    };
  }

  private checkIdle(): void {
    if (this.running) throw busy();
    if (this.fileOperation) throw filesBusy();
  }

  private onTurnEnd(): void {
    this.running = undefined;
    // A subagent outlives the turn that started it, and so do its questions.
    this.questions.cancelForPeople(this.id);
    this.endApprovalsIfIdle();
    this.binding.touch();
  }

  /** What was allowed in a turn holds until the turn and its subagents are over. */
  private endApprovalsIfIdle(): void {
    if (!this.isAtWork) this.madeGate?.endTurn();
  }

  private owner(): User {
    const user = this.context.users.find(this.record.owner);
    if (user) return user;
    this.context.audit(auditRecordOf(this.record, denial("permission", "the user was removed", {})));
    throw userRemoved();
  }

  /** Counts what it holds toward its owner's share of memory. */
  private updateMemoryQuota(): void {
    this.memory.set(OWN_BYTES + this.secretBytes + (this.record.details.size ?? 0));
  }
}

function hasCheckout(record: SessionRecord): record is SessionRecord & { checkout: CheckoutRecord } {
  return record.checkout !== undefined;
}

/** A client answers `cancelled` by itself, when a turn is stopped or it has nobody to ask. */
function withWhoDecided({ response, by }: Answer): Answer {
  return { response, by: fieldsOf(fieldsOf(response).outcome).outcome === "cancelled" ? "cancel" : by };
}
