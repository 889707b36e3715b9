import { RequestRates } from "../users/rate.ts";
import type { User } from "../users/user.ts";

/** Request rates over all nodes. Each tells the others what it has let through, once a second. */
export class SharedRates extends RequestRates {
  private readonly unreported = new Map<string, number>();

  override take(user: User): void {
    super.take(user);
    if (user.requestsPerMinute !== undefined)
      this.unreported.set(user.name, (this.unreported.get(user.name) ?? 0) + 1);
  }

  report(): [user: string, count: number][] {
    const requests = [...this.unreported];
    this.unreported.clear();
    return requests;
  }

  takenElsewhere(user: User, count: number): void {
    try {
      for (let taken = 0; taken < count; taken++) super.take(user);
    } catch {
      // The allowance is used up, which is all that there was to learn.
    }
  }
}
