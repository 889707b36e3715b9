import { limitFunction } from "p-limit";
import type { Logger } from "pino";
import { type AuditEntry, type AuditRecord, auditRecordOf, clip } from "./audit.ts";
import { messageOf } from "./rpc/errors.ts";
import type { UserChange } from "./users/changes.ts";

export interface Reloaded {
  /** What has changed in who may enter. */
  users: UserChange[];
  warnings: string[];
}

/** Reads the config again, and leaves word of how that went in the log and the audit. */
export class Reloads {
  /** Set for as long as the latest reload is one that failed. */
  failure?: { at: number; reason: string };
  /** One at a time, so that an older config cannot overtake a newer. `user` is the admin who asked, if one did. */
  readonly run = limitFunction((user: string = "") => this.reload(user), { concurrency: 1 });

  /** `apply` puts the new config in force. `ignored` are the changed keys that need a restart. */
  constructor(
    private readonly apply: () => Promise<Reloaded & { ignored: string[] }>,
    private readonly logger: Logger,
    private readonly record: (record: AuditRecord) => void,
  ) {}

  private async reload(user: string): Promise<Reloaded> {
    const entry = { event: "reload", by: user || "SIGHUP", rule: "config" } as const;
    try {
      const { users, warnings, ignored } = await this.apply();
      for (const change of users) this.auditChange(change);
      if (ignored.length > 0) this.logger.warn({ keys: ignored }, "these settings change only at a restart");
      this.failure = undefined;
      this.audit(user, { ...entry, decision: "allow", subject: { title: "Config reloaded" } });
      this.logger.info("config reloaded");
      const restart = ignored.map((key) => `"${key}" changes only at a restart.`);
      return { users, warnings: [...restart, ...warnings] };
    } catch (error) {
      const reason = messageOf(error);
      this.failure = { at: Date.now(), reason };
      const subject = { title: "Config not reloaded", reason: clip(reason) };
      this.audit(user, { ...entry, decision: "deny", subject });
      this.logger.error({ reason }, "config not reloaded; the old one stays");
      throw error;
    }
  }

  private auditChange({ user, change }: UserChange): void {
    const decision = change === "added" || change === "made admin" ? "allow" : "deny";
    this.audit(user, { event: "user", decision, by: "reload", rule: "auth", subject: { change } });
  }

  private audit(owner: string, entry: AuditEntry): void {
    this.record(auditRecordOf({ owner }, entry));
  }
}
