import { setMaxListeners } from "node:events";
import { DAY } from "../../client/durations.ts";
import { sharedPass } from "../async/shared-pass.ts";
import { Deadline, endsWithin, ignore } from "../async/waiting.ts";
import { logIfFault, messageOf } from "../rpc/errors.ts";
import type { Webhook } from "./post.ts";

/** The pause after each failed attempt, in seconds. After the last, about a day has passed. */
const PAUSES = [1, 5, 30, 120, 600, 1800, 3600, 7200, 14_400, 28_800, 28_800];
/** A receiver can put an attempt off until this long after the event, which leaves time for the rest before it is deleted. */
const LONGEST_DELAY = 3 * DAY;
const TIMEOUT = 15_000;
/** An attempt whose process died is made again after this long. */
const CLAIM = TIMEOUT + 5000;
const STOP_GRACE = 2000;
/** So that one slow receiver delays no other. */
const AT_ONCE_PER_GROUP = 4;
const GONE = 410;

/** A stored webhook that is due. */
export interface Delivery {
  id: string;
  /** Those of one group go to the same receivers. */
  group: string;
  /** When its event happened. */
  since: number;
  /** How many have been made before. */
  attempts: number;
  /** Counts an attempt, and keeps other nodes from it until that time. False if one of them was first. */
  claim(until: number): Promise<boolean>;
  /** Gives the reason instead, if it may no longer be sent. */
  prepare(): Promise<Webhook | string>;
  /** `failure` is absent if it was delivered. `nextAt` is null unless it is tried again. */
  settle(nextAt: number | null, failure?: string): Promise<void>;
}

type Failure = { reason: string; isFinal?: boolean; retryAfter?: number };

/** Posts each stored webhook at least once. What is due is in a table, so any node can send it. */
export class Deliveries {
  private readonly sending = new Map<string, { group: string; done: Promise<unknown> }>();
  /** Aborts the attempts that outlast the grace of a shutdown. */
  private readonly cutOff = new AbortController();
  private isStopped = false;
  private readonly pass = sharedPass(async () => {
    for (const delivery of this.isStopped ? [] : await this.due(Date.now(), AT_ONCE_PER_GROUP))
      this.begin(delivery);
  });

  constructor(private readonly due: (now: number, perGroup: number) => Promise<Delivery[]>) {
    setMaxListeners(0, this.cutOff.signal);
  }

  sendDue(): void {
    this.pass().catch(logIfFault);
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    const done = Promise.all([...this.sending.values()].map((attempt) => attempt.done));
    await endsWithin(done, STOP_GRACE);
    this.cutOff.abort();
    await done;
  }

  private begin(delivery: Delivery): void {
    const { id, group } = delivery;
    const inGroup = [...this.sending.values()].filter((attempt) => attempt.group === group).length;
    if (this.isStopped || this.sending.has(id) || inGroup >= AT_ONCE_PER_GROUP) return;
    const done = this.attempt(delivery)
      // The group's next one may be waiting for room.
      .then(() => void setImmediate(() => this.sendDue()), logIfFault)
      .finally(() => this.sending.delete(id));
    this.sending.set(id, { group, done });
  }

  private async attempt(delivery: Delivery): Promise<void> {
    using limit = new Deadline(TIMEOUT, ignore, this.cutOff.signal);
    if (!(await delivery.claim(Date.now() + CLAIM))) return;
    const { signal } = limit;
    const failure = await send(delivery, signal).catch(
      (error: unknown): Failure => ({ reason: signal.aborted ? "no answer in time" : messageOf(error) }),
    );
    await delivery.settle(failure ? nextAttemptAt(delivery, failure) : null, failure?.reason);
  }
}

async function send(delivery: Delivery, signal: AbortSignal): Promise<Failure | undefined> {
  const webhook = await delivery.prepare();
  if (typeof webhook === "string") return { reason: webhook, isFinal: true };
  const { postWebhook } = await import("./post.ts");
  const { status, retryAfter } = await postWebhook(webhook, signal);
  if (status >= 200 && status < 300) return undefined;
  return { reason: `HTTP ${status}`, isFinal: status === GONE, retryAfter };
}

/** Null when it is given up. `Retry-After` only ever lengthens a pause, so it uses up no attempts. */
function nextAttemptAt({ attempts, since }: Delivery, { isFinal, retryAfter = 0 }: Failure): number | null {
  const pause = PAUSES[attempts];
  if (isFinal || pause === undefined) return null;
  const now = Date.now();
  return Math.max(now + pause * 1000, Math.min(now + retryAfter, since + LONGEST_DELAY));
}
