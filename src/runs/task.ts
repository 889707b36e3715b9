import { randomUUID } from "node:crypto";
import type { CheckoutProgress, Pushed } from "../../client/checkouts.ts";
import { GATEWAY } from "../../client/methods.ts";
import { outcomeOf, type RunPhase, type RunResult } from "../../client/runs.ts";
import type { WhenBusy } from "../../client/sessions.ts";
import { durationText } from "../../client/wording.ts";
import { Deferred, onAbort, sleep } from "../async/waiting.ts";
import type { ProposeOptions, RoundProposal } from "../pull-requests/propose.ts";
import type { PullRequests } from "../pull-requests/pull-requests.ts";
import { isRefusal, logIfFault, Refusal, RpcError, reasonOf } from "../rpc/errors.ts";
import { gatewayMetaOf, type Params, stringOf, withGatewayMeta } from "../rpc/message.ts";
import { push, verify } from "../sessions/files/checkout-actions.ts";
import { busy, interrupted } from "../sessions/refusals.ts";
import type { Session } from "../sessions/session.ts";
import { EVERYONE } from "../store/tables/viewers.ts";
import type { Meter } from "../usage/meter.ts";
import type { User } from "../users/user.ts";
import { whenForgeAnswers } from "./forge-patience.ts";
import { LocalClient, type LocalClientContext, type NewSessionOptions } from "./local-client.ts";
import { blocksOf, faultIn, mendPrompt, resumePrompt } from "./prompts.ts";
import { blankResult, completed, errorOf, type TaskState } from "./results.ts";
import { TimeLimit } from "./time-limit.ts";
import { type PromptStage, TurnReport } from "./turn-report.ts";

const BUSY_PAUSE = 200;
/** After a cancel, a push has this long to end. One that is stopped may or may not have arrived. */
const PUSH_GRACE = 5000;

export interface Task extends NewSessionOptions {
  prompt: string | Params[];
  /** With none, the turn gets a new session. */
  sessionId?: string;
  whenBusy?: WhenBusy;
  model?: string;
  /** What becomes of a permission request: `wait` leaves it to /v2/approvals. Default: `reject`. */
  approvals?: "reject" | "wait";
  timeoutMs: number;
  /** Turns in all. Default: 1. */
  attempts?: number;
  push?: boolean;
  pullRequest?: boolean;
  /** Present if a trigger has started it. Its session is then shared, and its prompt may be a question. */
  round?: RoundProposal;
  /** The caller's `traceparent` and `tracestate`. */
  traceContext?: Params;
  /** The conversation is meant to go on, so its worker is not freed after the turn. */
  keepsWorker?: boolean;
  /** It has come through the queue of runs, and has a place in its agent's pool. */
  hasPoolPlace?: boolean;
}

export interface Watcher {
  /** Cancels the task. If its reason is a refusal, the result has that as its error. */
  signal: AbortSignal;
  onCheckout?(progress: CheckoutProgress, result: Readonly<RunResult>): void;
  /** A prompt, a `verify` or a push begins only once this has resolved, so that a crash cannot hide it. */
  onStep?(state: Readonly<TaskState>): Promise<void>;
  /** It waits for its forge, and will need no worker again. */
  onIdle?(): void;
  /** While a promise that it returns is pending, it is given no more than the batch at hand. */
  onUpdate?(update: Params, result: Readonly<RunResult>): Promise<void> | undefined;
}

export interface TaskContext extends LocalClientContext {
  readonly meter: Pick<Meter, "admitPrompt">;
  readonly pullRequests: PullRequests;
}

/** One agent's part of a run, from the start or from where another process left it. It never rejects. */
export async function runTask(
  context: TaskContext,
  user: User,
  task: Task,
  watcher: Watcher,
  state: TaskState = blankResult(task.agent ?? "", task.sessionId),
): Promise<RunResult> {
  try {
    using client = new LocalClient(context, user, task.hasPoolPlace);
    await new TaskRun(context, client, task, watcher, state).run();
  } catch (error) {
    state.error ??= errorOf(error);
  }
  return completed(state);
}

class TaskRun {
  /** Aborts at a cancel, or when the time is up. */
  private readonly stop = new AbortController();
  private readonly time: TimeLimit;
  /** Where an earlier process left it. */
  private readonly resumesAt?: RunPhase;

  constructor(
    private readonly context: TaskContext,
    private readonly client: LocalClient,
    private readonly task: Task,
    private readonly watcher: Watcher,
    private readonly state: TaskState,
  ) {
    this.resumesAt = state.attempts ? state.phase : undefined;
    state.error = undefined;
    client.leavesApprovals = task.approvals === "wait";
    this.time = new TimeLimit(task.timeoutMs, state.durationMs, () => {
      const message = `The turn was cancelled after ${durationText(task.timeoutMs)}. Raise timeoutMs to give it longer.`;
      state.error = { code: "timed_out", message };
      this.stop.abort();
    });
  }

  /** The steps of a task, in order. The methods below follow that order. */
  async run(): Promise<void> {
    const { state, task, resumesAt } = this;
    using _watch = onAbort(this.watcher.signal, (reason) => {
      if (reason instanceof RpcError && state.phase !== "push") state.error = errorOf(reason);
      this.stop.abort();
    });
    // 1. The session is opened, with its checkout.
    const session = await this.timed(() => this.open());
    if (!session) return;
    try {
      let isTurnDue = resumesAt !== "verify" && resumesAt !== "push";
      while (resumesAt !== "push") {
        // 2. The agent is sent the task or, from the second attempt on, what is wrong with its work.
        if (isTurnDue) await this.timed(() => this.turn(session));
        const isLast = (state.attempts ?? 1) >= (task.attempts ?? 1);
        if (isLast) await this.freeWorker(session);
        // 3. The changes are listed, and `verify` judges them.
        await this.inspect(session);
        if (isLast || state.error || state.stopReason !== "end_turn" || !faultIn(state)) break;
        Object.assign(state, { attempts: (state.attempts ?? 1) + 1, promptId: undefined });
        isTurnDue = true;
      }
      // 4. What `verify` has passed is pushed.
      if ((task.push || task.pullRequest) && outcomeOf(state) === "succeeded") await this.push(session);
    } finally {
      await this.freeWorker(session);
    }
  }

  private async open(): Promise<Session> {
    const { client, state, task } = this;
    const { sessions, meter } = this.context;
    const { user } = client;
    this.stop.signal.throwIfAborted();
    // Before a checkout is made for nothing.
    if (state.sessionId === undefined) await meter.admitPrompt({ user: user.name, agent: state.agent });
    const unfinished = state.opening === undefined ? undefined : await sessions.find(user, state.opening);
    if (unfinished?.record.turns === 0) await sessions.discard(unfinished.id);
    const sessionId = state.sessionId ?? (await this.newSession());
    const session = await sessions.open(user, sessionId);
    Object.assign(state, { agent: session.record.agent, sessionId, opening: undefined });
    if (task.round && task.sessionId === undefined && !this.resumesAt)
      await sessions.share(session, [EVERYONE], "forge");
    if (this.resumesAt && this.resumesAt !== "queued") await this.take(session);
    // Reading `repository` throws if the user has lost it while the run waited.
    state.checkout = session.checkout?.repository && session.checkout.info;
    if (task.model !== undefined && !this.resumesAt)
      await client.setModel(sessionId, task.model, this.stop.signal);
    return session;
  }

  private async newSession(): Promise<string> {
    const { client, state, task, watcher } = this;
    client.onNotification = (method, params) => {
      if (method === GATEWAY.checkoutProgress)
        watcher.onCheckout?.(params as unknown as CheckoutProgress, state);
      return undefined;
    };
    // So that whoever goes on after a crash can delete a session whose agent never started.
    client.onOpening = (id) => {
      state.opening = id;
      if (task.repository !== undefined) this.step("checkout").catch(logIfFault);
    };
    try {
      return String((await client.newSession(task, this.stop.signal)).sessionId);
    } finally {
      client.onOpening = undefined;
    }
  }

  private async turn(session: Session): Promise<void> {
    const { state, task } = this;
    const wasCut = session.record.details.promptIds?.includes(state.promptId);
    if (wasCut && !session.checkout) {
      // It was stored as waiting, and had begun. Stored as begun, it is not taken up again.
      await this.step("turn");
      throw interrupted();
    }
    const fault = faultIn(state);
    const prompt = wasCut
      ? resumePrompt(task.prompt, fault)
      : fault
        ? mendPrompt(fault)
        : blocksOf(task.prompt);
    Object.assign(state, { attempts: state.attempts ?? 1, promptId: randomUUID() });
    await this.step("turn");
    Object.assign(state, { stopReason: null, changes: undefined, verify: undefined });
    // In a session that it holds, the task waits only for what a person does to the files. Queued prompts wait for it.
    const isHeld = session.driver === this.client;
    const answer = await (isHeld ? this.onceFree(() => this.send(prompt)) : this.send(prompt, task.whenBusy));
    state.stopReason = stringOf(answer.stopReason);
    if (gatewayMetaOf(answer).steered && session.checkout) await this.take(session);
  }

  private async send(prompt: Params[], whenBusy?: WhenBusy): Promise<Params> {
    const { client, state, task, watcher, time } = this;
    const { signal } = this.stop;
    const promptId = String(state.promptId);
    const givenUp = new Deferred<never>();
    const onStage = (stage: PromptStage) => {
      // A cancel must not end a turn that is someone else's.
      if (stage === "joined") onAbort(signal, givenUp.reject);
      if (stage === "queued") time.pause();
      else time.start();
      if (stage === "queued" || state.phase === "queued")
        this.step(stage === "queued" ? "queued" : "turn").catch(logIfFault);
    };
    const report = new TurnReport(promptId, state, {
      onStage,
      onUpdate: (update) => watcher.onUpdate?.(update, state),
    });
    client.onNotification = (method, params) => report.take(method, params);
    signal.throwIfAborted();
    const params = withGatewayMeta(
      { sessionId: state.sessionId, prompt, _meta: task.traceContext },
      { promptId, whenBusy },
    );
    return Promise.race([client.prompt(params, signal), givenUp.promise]).catch((error: unknown) => {
      const isRefused = error instanceof RpcError && reasonOf(error) === "session_busy" && !report.isLogged;
      throw isRefused ? new Refusal("session_busy", error.message) : error;
    });
  }

  /** A result that lacks the `verify` of its repository never looks like a success: it is cancelled, or has an error. */
  private async inspect(session: Session): Promise<void> {
    const { state } = this;
    const { checkout } = session;
    const { signal } = this.watcher;
    if (!checkout) return;
    try {
      const isDue = !state.error && state.stopReason !== "cancelled";
      if (isDue) await this.step("verify");
      const { verify: _earlier, ...changes } = await checkout.changes();
      state.changes = changes;
      // A question must not turn into a task because the project's checks fail already.
      if (this.task.round && (changes.files.length === 0 || changes.tree === changes.pushed?.tree)) return;
      if (isDue) state.verify = await this.onceFree(() => verify(session, signal, { endsRun: true }));
    } catch (error) {
      if (isRefusal(error, "request_cancelled")) state.stopReason = "cancelled";
      else this.fail(error, signal);
    }
  }

  /** The same work gives the same commit, so a push that is made again after a crash sends nothing. */
  private async push(session: Session): Promise<void> {
    const { state } = this;
    const { signal } = this.watcher;
    const tree = state.verify?.tree ?? state.changes?.tree;
    const overdue = new AbortController();
    using _watch = onAbort(signal, (reason) => {
      if (!(reason instanceof RpcError)) setTimeout(() => overdue.abort(), PUSH_GRACE).unref();
    });
    const options = { endsRun: true, signal: overdue.signal };
    try {
      signal.throwIfAborted();
      await this.step("push");
      if (this.task.pullRequest) await this.propose(session, tree, options);
      else state.pushed = await this.onceFree(() => push(session, { tree }, options));
    } catch (error) {
      // A plain `cancelled` would hide that it may have arrived.
      if (isRefusal(error, "request_cancelled")) state.error = errorOf(error);
      else this.fail(error, signal);
    }
  }

  private async propose(session: Session, tree: string | undefined, ofPush: ProposeOptions): Promise<void> {
    const { context, state, task, watcher } = this;
    const onPushed = (pushed: Pushed) => {
      state.pushed = pushed;
    };
    const options = { ...ofPush, turns: state.attempts, onPushed };
    const propose = () => context.pullRequests.propose(session, { tree, round: task.round }, options);
    const onWait = () => {
      void this.freeWorker(session);
      watcher.onIdle?.();
    };
    state.pullRequest = await whenForgeAnswers(() => this.onceFree(propose), watcher.signal, onWait);
  }

  /** The session stays, to be read or carried on. */
  private async freeWorker(session: Session): Promise<void> {
    if (this.task.keepsWorker || session.driver !== this.client) return;
    await session.binding.restored();
    session.binding.hibernate();
  }

  /** Waits until nobody else is at work in the session, and keeps them out from then on. */
  private take({ id }: Session): Promise<void> {
    const { client, context } = this;
    return this.onceFree(async () => {
      const session = await context.sessions.open(client.user, id);
      if (!session.isFreeFor(client)) throw busy();
      session.handTo(client);
      await session.log.claim();
    });
  }

  private async onceFree<T>(work: () => Promise<T>): Promise<T> {
    for (; ; await sleep(BUSY_PAUSE)) {
      try {
        return await work();
      } catch (error) {
        if (!isRefusal(error, "session_busy") || this.stop.signal.aborted) throw error;
      }
    }
  }

  /** Does work that counts toward `timeoutMs`. If it fails, the result says so, and this gives undefined. */
  private async timed<T>(work: () => Promise<T>): Promise<T | undefined> {
    this.time.start();
    try {
      return await work();
    } catch (error) {
      this.fail(error, this.stop.signal);
      return undefined;
    } finally {
      this.time.pause();
      this.state.durationMs = this.time.used;
    }
  }

  private fail(error: unknown, { aborted, reason }: AbortSignal): void {
    if (!aborted) this.state.error ??= errorOf(error);
    else if (reason instanceof RpcError) this.state.error ??= errorOf(reason);
    else this.state.stopReason = "cancelled";
  }

  private async step(phase: RunPhase): Promise<void> {
    this.state.phase = phase;
    await this.watcher.onStep?.(this.state);
  }
}
