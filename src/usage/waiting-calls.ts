import { Deferred, endsWithin, ignore, unlessAborted } from "../async/waiting.ts";

/** Nothing tells of a call that ends on another node, or of a budget that is raised. */
const POLL_INTERVAL = 250;

/** The model calls that wait for room in their user's budget, in the order in which they came. */
export class WaitingCalls {
  /** By user. `last` resolves when the line's last call has left it. */
  private readonly lines = new Map<string, { last: Promise<void>; woken?: Deferred<void> }>();

  /** Once the calls ahead have left the line, tries `enter` until it gives true or throws, or the signal aborts. */
  async until(user: string, signal: AbortSignal, enter: () => Promise<boolean>): Promise<void> {
    const line = this.lines.get(user) ?? { last: Promise.resolve() };
    const ahead = line.last;
    const left = new Deferred<void>();
    const last = Promise.all([ahead, left.promise]).then(ignore);
    line.last = last;
    this.lines.set(user, line);
    void last.then(() => line.last === last && this.lines.delete(user));
    try {
      await unlessAborted(ahead, signal);
      for (;;) {
        line.woken = new Deferred<void>();
        if (await enter()) return;
        await unlessAborted(endsWithin(line.woken.promise, POLL_INTERVAL), signal);
      }
    } finally {
      left.resolve();
    }
  }

  /** One of the user's open calls has ended. */
  wake(user: string): void {
    this.lines.get(user)?.woken?.resolve();
  }
}
