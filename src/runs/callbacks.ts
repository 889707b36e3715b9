import type { Logger } from "pino";
import { isCallbackAllowed, signingKeyOf } from "../config/callbacks-schema.ts";
import type { Config } from "../config/schema.ts";
import type { RunRow, RunTable } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { Deliveries, type Delivery } from "../webhooks/deliveries.ts";
import { readRun } from "./results.ts";

interface CallbacksContext {
  readonly config: Config;
  readonly table: RunTable;
  readonly shares: Shares;
  readonly logger: Logger;
}

/** Tells each run's `callbackUrl` of its end. */
export function callbacksOf(context: CallbacksContext): Deliveries {
  return new Deliveries(async (now, perOwner) =>
    (await context.table.dueCallbacks(now, perOwner)).map((row) => callbackOf(context, row)),
  );
}

function callbackOf(context: CallbacksContext, row: RunRow): Delivery {
  const { table, shares, logger } = context;
  const { id, owner, callbackAttempts: attempts } = row;
  const [url, since] = [row.callbackUrl ?? "", row.endedAt ?? 0];
  return {
    id,
    group: owner,
    since,
    attempts,
    claim: (until) => table.claimCallback(row, until),
    async prepare() {
      const { callbacks } = context.config;
      if (!callbacks || !isCallbackAllowed(callbacks, url)) return "callbacks.urls no longer allows it";
      const { callback: _callback, ...data } = await readRun(table, shares, row);
      const body = JSON.stringify({ type: "run.done", timestamp: new Date(since), data });
      return { url: new URL(url), id, body, key: signingKeyOf(callbacks.secret) };
    },
    async settle(nextAt, reason) {
      if (reason === undefined) return table.settleCallback(id, "delivered", null);
      await table.settleCallback(id, nextAt === null ? "failed" : "pending", nextAt);
      // Not the URL, whose path or query may be a secret.
      const fields = { user: owner, run: id, attempt: attempts + 1, reason };
      logger.warn(fields, nextAt === null ? "a callback was given up" : "a callback failed");
    },
  };
}
