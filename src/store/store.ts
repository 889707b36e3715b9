import type { Database } from "./database.ts";
import { AccountTable } from "./tables/accounts.ts";
import { AuditTable } from "./tables/audit.ts";
import { CheckoutTable } from "./tables/checkouts.ts";
import { ConnectionTable } from "./tables/connections.ts";
import { InitializeResultTable } from "./tables/initialize-results.ts";
import { LogTable } from "./tables/log.ts";
import { NotificationTable } from "./tables/notifications.ts";
import { PollTable } from "./tables/polls.ts";
import { PromptTable } from "./tables/prompts.ts";
import { PullRequestTable } from "./tables/pull-requests.ts";
import { RoundTable } from "./tables/rounds.ts";
import { RunQueueTable } from "./tables/run-queue.ts";
import { RunTable } from "./tables/runs.ts";
import { ScheduleTable } from "./tables/schedules.ts";
import { SessionTable } from "./tables/sessions.ts";
import { TokenTable } from "./tables/tokens.ts";
import { TraceTable } from "./tables/traces.ts";
import { UsageTable } from "./tables/usage.ts";
import { ViewerTable } from "./tables/viewers.ts";
import { UserRows } from "./user-rows.ts";

/** All that the gateway keeps. The tables speak SQL that both databases understand. */
export function storeOn(db: Database) {
  return {
    db,
    sessions: new SessionTable(db),
    viewers: new ViewerTable(db),
    log: new LogTable(db),
    connections: new ConnectionTable(db),
    checkouts: new CheckoutTable(db),
    audit: new AuditTable(db),
    tokens: new TokenTable(db),
    accounts: new AccountTable(db),
    userRows: new UserRows(db),
    traces: new TraceTable(db),
    prompts: new PromptTable(db),
    runs: new RunTable(db),
    runQueue: new RunQueueTable(db),
    schedules: new ScheduleTable(db),
    notifications: new NotificationTable(db),
    pullRequests: new PullRequestTable(db),
    polls: new PollTable(db),
    rounds: new RoundTable(db),
    usage: new UsageTable(db),
    initializeResults: new InitializeResultTable(db),
  } as const;
}

export type Store = ReturnType<typeof storeOn>;
