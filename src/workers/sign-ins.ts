import { ACP } from "../../client/methods.ts";
import type { Params } from "../rpc/message.ts";
import type { ClientRequestRef, Slot } from "./slot.ts";

/** What each user gave to one agent's `authenticate`. It lives in memory only. */
export class SignIns {
  private readonly given = new Map<string, Params>();
  private readonly signedOut = new Set<string>();

  /** Such a user gets only newly started workers, until one of those is signed in. */
  isSignedOut(user: string): boolean {
    return this.signedOut.has(user);
  }

  refused(user: string): void {
    this.signedOut.add(user);
  }

  worked(user: string): void {
    this.signedOut.delete(user);
  }

  /** Whether the user's sign-in carries something that only they can supply again. */
  hasSecret(user: string): boolean {
    return this.given.get(user)?._meta !== undefined;
  }

  /** Notes a sign-in that this slot's worker has accepted, for the user's other workers. */
  remember({ worker }: Slot, params: Params): void {
    this.given.set(worker.user.name, params);
    worker.signIn = { params, done: Promise.resolve() };
    this.worked(worker.user.name);
  }

  forget(user: string): void {
    this.given.delete(user);
  }

  async apply(slot: Slot, requester?: ClientRequestRef): Promise<void> {
    const { worker } = slot;
    const params = this.given.get(worker.user.name);
    if (!params) return;
    if (worker.signIn?.params !== params) {
      slot.keepSecret(secretsInSignIn(params));
      worker.signIn = { params, done: slot.setUp(ACP.authenticate, params, { requester }) };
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
