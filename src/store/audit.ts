import type { AuditRecord } from "../policy/audit.ts";
import type { Database } from "./database.ts";

export class AuditTable {
  constructor(private readonly db: Database) {}

  async add({ at, user, agent, sessionId, event, decision, ...details }: AuditRecord): Promise<void> {
    await this.db.write([
      `insert into audit (at, owner, agent, session_id, event, decision, details)
       values (?1, ?2, ?3, ?4, ?5, ?6, ?7)`,
      ...[at, user, agent ?? null, sessionId ?? null, event, decision, JSON.stringify(details)],
    ]);
  }
}
