import type { Logger } from "pino";
import type { Config } from "../config/schema.ts";
import type { NetworkContext } from "../egress/host-gate.ts";
import type { Launcher } from "../launch/launcher.ts";
import type { Resources } from "../resources/resources.ts";
import type { Store } from "../store/store.ts";
import type { Shares } from "../users/shares.ts";
import type { Users } from "../users/users.ts";
import type { Mirrors } from "./remote/mirror.ts";

/** What checkouts need of the gateway. */
export interface CheckoutContext extends NetworkContext {
  readonly config: Config;
  readonly users: Users;
  readonly shares: Shares;
  readonly launcher: Launcher;
  readonly mirrors: Mirrors;
  readonly resources: Pick<Resources, "track" | "admit" | "wasExhausted">;
  readonly store: Store;
  readonly logger: Logger;
  /** Aborts at the end of a shutdown. */
  readonly stopped: AbortSignal;
}

/** What git needs to work on a mirror and its remote. */
export type RemoteContext = Pick<CheckoutContext, "config" | "launcher" | "stopped">;
