import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { GATEWAY } from "../../../client/methods.ts";
import type { QueuedPrompt } from "../../../client/sessions.ts";
import { sharedPass } from "../../async/shared-pass.ts";
import { Deferred } from "../../async/waiting.ts";
import {
  isRefusal,
  logIfFault,
  type Outcome,
  Refusal,
  type RpcError,
  reasonOf,
  toRpcError,
} from "../../rpc/errors.ts";
import { gatewayMetaOf, withGatewayMeta } from "../../rpc/message.ts";
import type { PromptRow } from "../../store/tables/prompts.ts";
import { userRemoved } from "../../users/user.ts";
import type { Client, ClientRequest } from "../client.ts";
import type { SessionContext } from "../context.ts";
import { answerTo, turnOfRequest } from "../log/history.ts";
import { promptIdReused, shuttingDown } from "../refusals.ts";
import type { Session } from "../session.ts";
import { admitPrompt } from "../turns/admission.ts";
import type { Prompt, Turn } from "../turns/turn.ts";
import { idOf, recordOf, rowOf, type Sent, sentFrom } from "./stored-prompt.ts";

/** Fewer than the ids that a session remembers, by which a prompt is known to have reached the log. */
const MAX_QUEUED = 32;
const WITHDRAWN: Outcome = { result: withGatewayMeta({ stopReason: "cancelled" }, { withdrawn: true }) };

/** Someone on this node who waits for a queued prompt's answer. */
interface Waiter {
  origin: string;
  outcome: Deferred<Outcome>;
  isStored: boolean;
  /** Present on the node that the prompt was sent to. */
  sent?: Sent;
}

/**
 * The prompts that wait for one session. The table is the truth, and each node acts on it in `pass`: the node that
 * took a prompt starts its turn and answers it, and the node that runs a turn steers it.
 */
export class PromptQueue {
  /** What the session's clients were last told. */
  shown: QueuedPrompt[] = [];
  private rows: PromptRow[] = [];
  private readonly waiters = new Map<string, Waiter>();
  /** The prompts whose storing was reported as failed, and may have been committed all the same. */
  private readonly refused = new Set<string>();
  /** Reads the table, and does what is due. It rejects only if `shown` could not be brought up to date. */
  readonly refresh = sharedPass(() => this.pass());

  constructor(
    private readonly session: Session,
    private readonly context: Pick<SessionContext, "store" | "pools" | "meter" | "cluster" | "draining">,
  ) {}

  get isEmpty(): boolean {
    return this.rows.length === 0 && this.waiters.size === 0;
  }

  /** Resolves once the prompt is stored. Its `outcome` is that of the turn which takes it. */
  async add(request: ClientRequest, prompt: Prompt): Promise<{ outcome: Promise<Outcome> }> {
    const { record } = this.session;
    const { promptId = randomUUID(), ...meta } = gatewayMetaOf(prompt);
    const sent = { request, params: withGatewayMeta(prompt, { ...meta, promptId }) as Prompt };
    const row = rowOf(sent);
    if (this.waiters.has(row.id) || this.isLogged(row)) throw promptIdReused();
    const waiter: Waiter = { origin: row.origin, outcome: new Deferred(), isStored: false, sent };
    this.waiters.set(row.id, waiter);
    this.refused.delete(row.id);
    try {
      waiter.isStored = await this.table.add(record.key, row, recordOf(sent), MAX_QUEUED);
    } catch (error) {
      this.refused.add(row.id);
      throw error;
    } finally {
      if (!waiter.isStored) this.waiters.delete(row.id);
    }
    if (!waiter.isStored)
      throw (await this.table.of(record.key)).length < MAX_QUEUED ? promptIdReused() : full();
    request.signal.addEventListener("abort", () => this.refreshSoon());
    this.announceChange();
    return { outcome: waiter.outcome.promise };
  }

  /** For a request that another process took. Undefined unless its prompt is queued, or in its turn. */
  async follow(origin: string): Promise<{ outcome: Promise<Outcome> } | undefined> {
    const row = (await this.table.of(this.session.record.key)).find((each) => each.origin === origin);
    if (!row) return undefined;
    const waiter = this.waiters.get(row.id) ?? { origin, outcome: new Deferred<Outcome>(), isStored: true };
    this.waiters.set(row.id, waiter);
    return { outcome: waiter.outcome.promise };
  }

  /** False if no such prompt waits, as when its turn has begun. */
  async withdraw(promptId: unknown): Promise<boolean> {
    const wasWaiting = await this.table.withdraw({ session: this.session.record.key, id: idOf(promptId) });
    if (wasWaiting) this.announceChange();
    return wasWaiting;
  }

  async withdrawAll(): Promise<void> {
    const rows = await this.table.of(this.session.record.key);
    if (rows.length === 0) return;
    await Promise.all(rows.map((row) => this.table.withdraw(row)));
    this.announceChange();
  }

  hasPromptOf(client: Client): boolean {
    return [...this.waiters.values()].some(({ sent }) => sent?.request.client === client);
  }

  /** Call it when the table may have changed. If it fails, the sweep tries again. */
  refreshSoon(): void {
    this.refresh().catch(logIfFault);
  }

  /** Call it when the session may have come free, or its turn can be steered. */
  wake(): void {
    if (!this.isEmpty) this.announceChange();
  }

  showTo(client: Client): void {
    client.notice(GATEWAY.queueChanged, { sessionId: this.session.id, queued: this.shown });
  }

  /** The session is gone. */
  fail(error: RpcError): void {
    for (const id of [...this.waiters.keys()]) this.answer(id, { error: error.toJSON() });
  }

  private get table() {
    return this.context.store.prompts;
  }

  private announceChange(): void {
    this.context.cluster?.announce({ type: "prompts", sessionId: this.session.id });
    this.refreshSoon();
  }

  private async pass(): Promise<void> {
    const stored = [...this.waiters].filter(([, waiter]) => waiter.isStored);
    const refused = [...this.refused];
    this.rows = await this.table.of(this.session.record.key);
    for (const id of refused) if (!this.rows.some((row) => row.id === id)) this.refused.delete(id);
    if (this.isEmpty && this.shown.length === 0) return;
    await this.show();
    await this.act(stored).catch(logIfFault);
  }

  private async act(stored: [id: string, waiter: Waiter][]): Promise<void> {
    for (const [id, { origin }] of stored)
      if (!this.rows.some((row) => row.id === id)) await this.answerFromLog({ id, origin }, WITHDRAWN);
    for (const [place, row] of this.rows.entries()) {
      const { turn } = this.session;
      const isOurs = row.node === this.context.store.db.process;
      if (row.turn !== null) {
        if (isOurs) await this.settle(row, row.turn);
      } else if (isOurs && (await this.dropIfUnwanted(row))) continue;
      else if (row.steers && turn?.canSteer) await this.steer(row, turn);
      else if (isOurs && place === 0) await this.start(row);
    }
  }

  /** A client first gets the log, so a prompt that leaves its list with no turn has been withdrawn. */
  private async show(): Promise<void> {
    const { log } = this.session;
    await this.catchUp();
    const queued = this.rows.filter((row) => !this.isLogged(row)).map((row) => JSON.parse(row.preview));
    await log.writer?.flushed();
    if (isDeepStrictEqual(queued, this.shown)) return;
    this.shown = queued;
    for (const { client, isLive } of log.readers) if (isLive) this.showTo(client);
  }

  private async dropIfUnwanted(row: PromptRow): Promise<boolean> {
    const { signal } = this.waiters.get(row.id)?.sent?.request ?? {};
    // Only a cancel withdraws it: it goes on waiting when its client leaves.
    if (isRefusal(signal?.reason, "request_cancelled") || this.refused.has(row.id))
      await this.withdraw(JSON.parse(row.id));
    else if (!this.session.user) await this.drop(row, userRemoved());
    // The log has a prompt with this id already, such as a copy that its client sent again.
    else if (this.isLogged(row)) await this.drop(row, promptIdReused());
    // A run then goes back to the queue of runs, and holds up neither the shutdown nor the prompts behind it.
    else if (row.isDriven && this.context.draining) await this.drop(row, shuttingDown());
    else return false;
    return true;
  }

  private async start(row: PromptRow): Promise<void> {
    const { session, context } = this;
    const { record, log, user } = session;
    const own = this.waiters.get(row.id)?.sent;
    if (!user || context.draining || !session.isFreeFor(own?.request.client.driver)) return;
    const sent = own ?? (await this.read(row));
    if (!sent) return;
    const refusal = await admitPrompt(context, user, record, 0).catch(toRpcError);
    if (isRefusal(refusal, "storage_failed")) return;
    await log.claim();
    const number = record.turns + 1;
    if (!(await this.table.giveToTurn(row, number))) return;
    try {
      const turn = session.startTurn(sent.request, sent.params);
      // As a turn that fails, so that the prompt and the cause are in the log even if its client has left.
      if (refusal) turn.cancel(refusal);
      void turn.logged.then(() => this.announceChange());
    } catch (error) {
      const isTooEarly = isRefusal(error, "session_busy") || isRefusal(error, "shutting_down");
      await (isTooEarly ? this.table.putBack(row, number) : this.drop(row, toRpcError(error)));
    }
  }

  private async steer(row: PromptRow, turn: Turn): Promise<void> {
    const number = this.session.record.turns;
    const sent = await this.read(row);
    if (!sent || !(await this.table.giveToTurn(row, number))) return;
    turn
      .steer(sent.request, sent.params)
      .then((isTaken) => (isTaken ? undefined : this.table.putBack(row, number)))
      .then(() => this.announceChange(), logIfFault);
  }

  /** Once its turn has ended, the prompt is answered. If a fault has kept it from that turn, it waits again. */
  private async settle(row: PromptRow, number: number): Promise<void> {
    const [turn] = await this.context.store.log.turns(row.session, number);
    if (turn ? turn.lastSeq === null : this.session.turn) return;
    await this.catchUp();
    if (turn && this.isLogged(row)) {
      await this.answerFromLog(row, { error: promptIdReused().toJSON() });
      await this.table.delete(row);
    } else await this.table.putBack(row, number);
    // A turn that could not even be logged is left for the sweep to try again, and not tried in a loop.
    if (turn) this.announceChange();
  }

  /** Does nothing while the prompt's turn runs. `otherwise` is the answer if the log does not have the prompt. */
  private async answerFromLog(
    { id, origin }: Pick<PromptRow, "id" | "origin">,
    otherwise: Outcome,
  ): Promise<void> {
    const { log } = this.context.store;
    const { record } = this.session;
    const turn = this.isLogged({ id }) ? await turnOfRequest(log, record, origin) : undefined;
    const outcome = turn ? await answerTo(log, record.key, turn, origin) : otherwise;
    // The answer must follow the turn's last update, which another node may have written.
    await this.catchUp();
    if (outcome) this.answer(id, outcome);
  }

  private async drop(row: PromptRow, error: RpcError): Promise<void> {
    await this.table.delete(row);
    this.session.log.warn("a queued prompt was dropped", { code: reasonOf(error) });
    this.answer(row.id, { error: error.toJSON() });
    this.announceChange();
  }

  private answer(id: string, outcome: Outcome): void {
    this.waiters.get(id)?.outcome.resolve(outcome);
    this.waiters.delete(id);
  }

  private async read(row: PromptRow): Promise<Sent | undefined> {
    const { user } = this.session;
    const record = await this.table.record(row);
    return user && record !== undefined ? sentFrom(row, record, user) : undefined;
  }

  /** Makes the session's record what is committed, by whichever node. */
  private async catchUp(): Promise<void> {
    const { log } = this.session;
    await (log.writer?.flushed() ?? log.refresh());
  }

  private isLogged({ id }: Pick<PromptRow, "id">): boolean {
    return this.session.record.details.promptIds?.includes(JSON.parse(id)) ?? false;
  }
}

function full(): Refusal {
  const message = `${MAX_QUEUED} prompts wait in this session already. Withdraw one, or wait for a turn to end.`;
  return new Refusal("quota_exceeded", message);
}
