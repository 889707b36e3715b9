import type { Logger } from "pino";
import type { Config } from "../config/schema.ts";
import type { NetworkContext } from "../egress/host-gate.ts";
import type { Forges } from "../forges/forges.ts";
import type { Launcher } from "../launch/launcher.ts";
import type { Resources } from "../resources/resources.ts";
import type { Store } from "../store/store.ts";
import type { Shares } from "../users/shares.ts";
import type { Users } from "../users/users.ts";
import type { Pools } from "../workers/pools.ts";
import type { Mirrors } from "./remote/mirror.ts";

/** What checkouts need of the gateway. */
export interface CheckoutContext extends NetworkContext {
  readonly config: Config;
  readonly users: Users;
  readonly shares: Shares;
  readonly launcher: Launcher;
  readonly mirrors: Mirrors;
  readonly forges: Pick<Forges, "gitToken">;
  readonly resources: Pick<Resources, "track" | "admit" | "wasExhausted">;
  readonly store: Store;
  readonly logger: Logger;
  /** Aborts at the end of a shutdown. */
  readonly stopped: AbortSignal;
}

/** What the making and removal of checkouts need besides. */
export interface WarmContext extends CheckoutContext {
  readonly pools: Pick<Pools, "get" | "all">;
  readonly draining: boolean;
  readonly events: CheckoutContext["events"] & { emit(event: "checkout", report: CheckoutReport): void };
  /** The same with shares of its own, so that work for which nobody waits takes no place in a user's queues. */
  readonly background: CheckoutContext;
}

export interface CheckoutReport {
  agent: string;
  /** `cold`, or how much a warm checkout still needed. */
  start: string;
}

/** What git needs to work on a mirror and its remote. */
export type RemoteContext = Pick<CheckoutContext, "config" | "launcher" | "forges" | "stopped">;
