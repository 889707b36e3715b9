import { setMaxListeners } from "node:events";
import type { Logger } from "pino";
import { DAY } from "../../client/durations.ts";
import { Deadline, endsWithin, ignore } from "../async/waiting.ts";
import { isCallbackAllowed, signingKeyOf } from "../config/callbacks-schema.ts";
import type { Config } from "../config/schema.ts";
import { logIfFault, messageOf } from "../rpc/errors.ts";
import type { RunRow, RunTable } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { readRun } from "./results.ts";

/** The pause after each failed attempt, in seconds. After the last, about a day has passed. */
const PAUSES = [1, 5, 30, 120, 600, 1800, 3600, 7200, 14_400, 28_800, 28_800];
/** A receiver can put an attempt off until this long after the run's end, which leaves time for the rest before it is deleted. */
const LONGEST_DELAY = 3 * DAY;
const TIMEOUT = 15_000;
/** An attempt whose process died is made again after this long. */
const CLAIM = TIMEOUT + 5000;
const STOP_GRACE = 2000;
/** So that one user's slow receiver delays nobody else's. */
const AT_ONCE_PER_USER = 4;
const GONE = 410;

type Failure = { reason: string; isFinal?: boolean; retryAfter?: number };

interface CallbacksContext {
  readonly config: Config;
  readonly table: RunTable;
  readonly shares: Shares;
  readonly logger: Logger;
}

/** Tells each run's `callbackUrl` of its end, at least once. What is due is in the table, so any node can send it. */
export class Callbacks {
  private readonly sending = new Map<string, { owner: string; done: Promise<unknown> }>();
  /** Aborts the attempts that outlast the grace of a shutdown. */
  private readonly cutOff = new AbortController();
  private isStopped = false;

  constructor(private readonly context: CallbacksContext) {
    setMaxListeners(0, this.cutOff.signal);
  }

  sendDue(): void {
    if (this.isStopped) return;
    this.context.table.dueCallbacks(Date.now(), AT_ONCE_PER_USER).then((due) => {
      for (const row of due) this.begin(row);
    }, logIfFault);
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    const done = Promise.all([...this.sending.values()].map((attempt) => attempt.done));
    await endsWithin(done, STOP_GRACE);
    this.cutOff.abort();
    await done;
  }

  private begin(row: RunRow): void {
    const { id, owner } = row;
    const ownersCount = [...this.sending.values()].filter((attempt) => attempt.owner === owner).length;
    if (this.isStopped || this.sending.has(id) || ownersCount >= AT_ONCE_PER_USER) return;
    const done = this.attempt(row)
      // The user's next one may be waiting for room.
      .then(() => void setImmediate(() => this.sendDue()), logIfFault)
      .finally(() => this.sending.delete(id));
    this.sending.set(id, { owner, done });
  }

  private async attempt(row: RunRow): Promise<void> {
    const { table, logger } = this.context;
    using limit = new Deadline(TIMEOUT, ignore, this.cutOff.signal);
    if (!(await table.claimCallback(row, Date.now() + CLAIM))) return;
    const { signal } = limit;
    const failure = await this.send(row, signal).catch(
      (error: unknown): Failure => ({ reason: signal.aborted ? "no answer in time" : messageOf(error) }),
    );
    if (!failure) return table.settleCallback(row.id, "delivered", null);
    const nextAt = nextAttemptAt(row, failure);
    await table.settleCallback(row.id, nextAt === null ? "failed" : "pending", nextAt);
    // Not the URL, whose path or query may be a secret.
    const fields = {
      user: row.owner,
      run: row.id,
      attempt: row.callbackAttempts + 1,
      reason: failure.reason,
    };
    logger.warn(fields, nextAt === null ? "a callback was given up" : "a callback failed");
  }

  private async send(row: RunRow, signal: AbortSignal): Promise<Failure | undefined> {
    const { callbacks } = this.context.config;
    const url = row.callbackUrl ?? "";
    if (!callbacks || !isCallbackAllowed(callbacks, url))
      return { reason: "callbacks.urls no longer allows it", isFinal: true };
    const { callback: _callback, ...data } = await readRun(this.context.table, this.context.shares, row);
    const body = JSON.stringify({ type: "run.done", timestamp: new Date(row.endedAt ?? 0), data });
    const { postWebhook } = await import("./webhook.ts");
    const key = signingKeyOf(callbacks.secret);
    const { status, retryAfter } = await postWebhook({ url: new URL(url), id: row.id, body, key }, signal);
    if (status >= 200 && status < 300) return undefined;
    return { reason: `HTTP ${status}`, isFinal: status === GONE, retryAfter };
  }
}

/** Null when the callback is given up. `Retry-After` only ever lengthens a pause, so it uses up no attempts. */
function nextAttemptAt(row: RunRow, { isFinal, retryAfter = 0 }: Failure): number | null {
  const pause = PAUSES[row.callbackAttempts];
  if (isFinal || pause === undefined) return null;
  const now = Date.now();
  return Math.max(now + pause * 1000, Math.min(now + retryAfter, (row.endedAt ?? now) + LONGEST_DELAY));
}
