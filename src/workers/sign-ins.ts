import type { Params } from "../rpc/message.ts";
import type { Caller, Seat } from "./seat.ts";
import type { Worker } from "./worker.ts";

/** What each user gave to each agent's `authenticate`. It lives in memory only. */
export class SignIns {
  private readonly given = new Map<string, Params>();

  /** Whether the user's sign-in carries something that only they can supply again. */
  hasSecret(user: string, agent: string): boolean {
    return this.given.get(keyOf(user, agent))?._meta !== undefined;
  }

  /** Notes a sign-in that this worker has accepted, for the user's other workers. */
  remember(worker: Worker, params: Params): void {
    this.given.set(keyOf(worker.user.name, worker.agent.name), params);
    worker.signIn = { params, done: Promise.resolve() };
  }

  forget(user: string, agent: string): void {
    this.given.delete(keyOf(user, agent));
  }

  async apply(seat: Seat, caller?: Caller): Promise<void> {
    const { worker } = seat;
    const params = this.given.get(keyOf(worker.user.name, worker.agent.name));
    if (!params) return;
    if (worker.signIn?.params !== params) {
      worker.scrubber.learn(secretsInSignIn(params));
      worker.signIn = { params, done: seat.setUp("authenticate", params, { caller }) };
    }
    await worker.signIn.done.catch((error: unknown) => {
      worker.signIn = undefined;
      throw error;
    });
  }
}

/** Some agents take a key beside `_meta` and not in it. */
export function secretsInSignIn({ methodId: _method, ...rest }: Params): Params {
  return rest;
}

function keyOf(user: string, agent: string): string {
  return JSON.stringify([user, agent]);
}
