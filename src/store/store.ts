import { AuditTable } from "./audit.ts";
import { ConnectionTable } from "./connections.ts";
import type { Database } from "./database.ts";
import { GreetingTable } from "./greetings.ts";
import { LogTable } from "./log.ts";
import { SessionTable } from "./sessions.ts";
import { TraceTable } from "./traces.ts";

/** All that the gateway keeps. The tables speak SQL that both databases understand. */
export class Store {
  readonly sessions: SessionTable;
  readonly log: LogTable;
  readonly connections: ConnectionTable;
  readonly audit: AuditTable;
  readonly traces: TraceTable;
  readonly greetings: GreetingTable;

  constructor(readonly db: Database) {
    this.sessions = new SessionTable(db);
    this.log = new LogTable(db);
    this.connections = new ConnectionTable(db);
    this.audit = new AuditTable(db);
    this.traces = new TraceTable(db);
    this.greetings = new GreetingTable(db);
  }
}
