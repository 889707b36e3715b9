import type { AgentConfig } from "../config/agent-schema.ts";
import type { LaunchSpec } from "../launch/spec.ts";
import type { Share } from "../users/shares.ts";
import type { User } from "../users/user.ts";
import type { CallingSession } from "./host-gate.ts";
import type { GitOrigin } from "./origin.ts";

/** The worker that a listener serves. */
export interface CallingWorker {
  readonly agent: AgentConfig;
  readonly user: User;
  readonly spec: Pick<LaunchSpec, "hosts" | "repositories">;
  readonly share: Share;
  /** The sessions that are on it now. */
  readonly sessionIds: string[];
  /** Those of its sessions' checkouts. */
  readonly origins: GitOrigin[];
  /** The one that a connection is taken to be for, since a connection does not say. */
  readonly callingSession: CallingSession | undefined;
}
