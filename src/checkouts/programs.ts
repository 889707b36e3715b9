import { durationText } from "../../client/wording.ts";
import { Deadline, onAbort, unlessAborted } from "../async/waiting.ts";
import { type Finished, type Invocation, type Plumbing, run } from "../environments/run.ts";
import { messageOf, Refusal, RpcError } from "../rpc/errors.ts";
import type { CheckoutContext } from "./context.ts";

/** In characters. Some programs give the cause first and then their usage, and others give it last. */
const IN_AN_ERROR = { start: 3000, end: 5000 };
const DISK_FULL = /No space left on device|Out of diskspace|Disk quota exceeded/i;

type Limits = Pick<CheckoutContext, "config" | "stopped">;

/** One run of a program for a checkout. */
export interface Job extends Plumbing {
  /** For an error's message, such as "The clone". */
  name: string;
  signal?: AbortSignal;
  /** The user in whose queues it waits. Default: the checkout's owner. */
  user?: string;
}

/** A program was stopped at `timeouts.checkout`. */
export class TimedOut extends Refusal {
  constructor(name: string, limit: number) {
    super(
      "checkout_failed",
      `${name} was stopped after ${durationText(limit)}. Try again, or raise timeouts.checkout.`,
    );
  }
}

/** Its exit code is the caller's to judge. */
export function runProgram(context: Limits, program: Invocation, job: Job): Promise<Finished> {
  const spec = { ...program.spec, owner: context.config.dataDir };
  return inTime(context, job, (signal) => run({ ...program, spec }, job, signal));
}

/** Stops a program at the time limit, and at the gateway's stop. */
async function inTime(
  context: Limits,
  job: Job,
  work: (signal: AbortSignal) => Promise<Finished>,
): Promise<Finished> {
  const limit = context.config.timeouts.checkout;
  using deadline = new Deadline(limit, () => new TimedOut(job.name, limit), job.signal);
  using _shutdown = onAbort(context.stopped, () => deadline.abort(stoppedByShutdown(job.name)));
  deadline.signal.throwIfAborted();
  try {
    return await work(deadline.signal);
  } catch (error) {
    throw error instanceof RpcError ? error : failure(job.name, messageOf(error));
  }
}

/** Waits for a place among a user's programs, unless the signal aborts first. Work that has begun is awaited. */
export async function inTurn<T>(
  queue: <Result>(work: () => Promise<Result>) => Promise<Result>,
  signal: AbortSignal | undefined,
  work: () => Promise<T>,
): Promise<T> {
  let hasBegun = false;
  const done = queue(() => {
    signal?.throwIfAborted();
    hasBegun = true;
    return work();
  });
  return signal
    ? unlessAborted(done, signal).catch((error) => (hasBegun ? done : Promise.reject(error)))
    : done;
}

/** For a program that has failed, with what it said. */
export function failure(name: string, stderr: string, fix = ""): Refusal {
  if (DISK_FULL.test(stderr)) {
    const message = `${name} failed, because the disk is full. Delete some sessions or free some room, and try again.`;
    return new Refusal("storage_failed", message);
  }
  return new Refusal(
    "checkout_failed",
    `${name} failed: ${messageIn(stderr) || "it was killed"}\n${fix}`.trim(),
  );
}

/** A program's output without git's progress, which it ends with a carriage return, and its hints, which are for a shell. */
export function messageIn(stderr: string): string {
  const lines = stderr.split(/\r?\n/).filter((line) => line.trim() !== "" && !/^hint:|\r/.test(line));
  const text = lines.map((line) => line.trimEnd()).join("\n");
  const { start, end } = IN_AN_ERROR;
  return text.length > start + end ? `${text.slice(0, start)}\n…\n${text.slice(-end)}` : text;
}

export function stoppedByShutdown(name: string): Refusal {
  return new Refusal(
    "shutting_down",
    `${name} was stopped, because the gateway is shutting down. Send it again in a moment.`,
  );
}
