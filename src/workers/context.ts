import type { EgressContext } from "../egress/egress.ts";
import type { Launcher } from "../launch/launcher.ts";
import type { Resources } from "../resources/resources.ts";
import type { Store } from "../store/store.ts";
import type { Shares } from "../users/shares.ts";
import type { Users } from "../users/users.ts";

/** What workers need of the gateway. A reload replaces `config`, `users` and `launcher`, so read them at each use. */
export interface WorkerContext extends EgressContext {
  readonly users: Users;
  readonly launcher: Launcher;
  readonly resources: Pick<Resources, "track" | "killing" | "wasExhausted">;
  readonly store: Store;
  readonly shares: Shares;
  readonly events: EgressContext["events"] & { emit(name: "freed"): unknown };
  /** The gateway is shutting down, and starts no new turn. */
  readonly draining: boolean;
}
