import type { AuditRecord } from "../audit.ts";
import type { Mirrors } from "../checkouts/remote/mirror.ts";
import type { Config } from "../config/schema.ts";
import type { Forges } from "../forges/forges.ts";
import type { Store } from "../store/store.ts";

/** What pull requests need of the gateway. */
export interface PullRequestContext {
  readonly config: Config;
  /** Where the gateway listens. */
  readonly address?: string;
  readonly forges: Forges;
  readonly mirrors: Mirrors;
  readonly store: Store;
  audit(record: AuditRecord): void;
}
