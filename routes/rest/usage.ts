import { z } from "zod";
import { PULL_REQUEST_STATES } from "../../client/checkouts.ts";
import { periodOf } from "../../client/usage.ts";
import type { Config } from "../../src/config/schema.ts";
import type { Gateway } from "../../src/gateway.ts";
import { GROUPS, type UsageRow, type UsageTable } from "../../src/store/tables/usage.ts";
import { pullRequestSchema } from "./checkout-schemas.ts";
import { listedOwner } from "./ownership.ts";
import { filter, isoTime, pageSize, type TypedApp, time } from "./schemas.ts";

/** What it takes to run a query, and to add up one call, in the pacer's unit: bytes of JSON. */
const [QUERY_COST, CALL_COST] = [16_384, 256];

export const usageSchema = z.object({
  requests: z.number(),
  inputTokens: z.number().describe("Cached tokens included"),
  outputTokens: z.number().describe("Reasoning included"),
  cachedTokens: z.number(),
  usd: z.number().nullable().describe("What the calls that have a price cost. Null if none has"),
  unpricedRequests: z.number().optional().describe("How many calls `usd` leaves out"),
});

const groupNames = `${GROUPS.join(", ")}, joined by commas`;
const groupBy = z
  .string()
  .default("user")
  .describe(`Any of ${groupNames}. Empty for one total`)
  .transform((list) => list.split(/[\s,]+/).filter(Boolean))
  .pipe(z.array(z.enum(GROUPS, `write any of ${groupNames}`)));

const groups = z.object({
  user: z.string(),
  agent: z.string(),
  model: z.string(),
  session: z.string().nullable(),
  repository: z.string().nullable(),
  day: z.iso.date(),
});

const filters = { user: filter, agent: filter, repository: filter, since: time, until: time };

const usage = {
  summary: "Tokens and dollars that model calls used",
  description: "A user gets their own usage, and an admin everyone's.",
  querystring: z.strictObject({ groupBy, ...filters, sessionId: filter }),
  response: { 200: z.object({ rows: z.array(groups.partial().extend(usageSchema.shape)) }) },
};

const dollars = z.number().nullable();
const pullRequests = {
  summary: "The pull requests that the gateway has opened, what came of them, and what they cost",
  description:
    "A user gets their own, and an admin everyone's. `since` and `until` go by when one was opened.",
  querystring: z.strictObject({ ...filters, limit: pageSize(100, 1000) }),
  response: {
    200: z.object({
      agents: z.array(
        z.object({
          agent: z.string(),
          opened: z.int(),
          merged: z.int(),
          usd: dollars.describe("For all that it has opened"),
          usdPerMerged: dollars.describe("The mean of the merged ones"),
        }),
      ),
      pullRequests: z
        .array(
          pullRequestSchema.extend({
            repository: z.string(),
            user: z.string(),
            agent: z.string(),
            sessionId: z.string(),
            state: z.enum(PULL_REQUEST_STATES),
            openedAt: z.iso.datetime(),
            usd: dollars,
          }),
        )
        .describe("The newest first, up to `limit`"),
    }),
  },
};

const allowance = z.object({ limit: z.number(), spent: z.number(), left: z.number() }).optional();
const balance = z.object({
  user: z.string(),
  per: z.string().describe("day, week or month"),
  resetsAt: z.iso.datetime(),
  usd: allowance,
  tokens: allowance,
});

const budgets = {
  summary: "Budgets, and what is left of them",
  description: "A user gets their own budget, and an admin everyone's.",
  response: { 200: z.object({ budgets: z.array(balance) }) },
};

export function usageRoutes(app: TypedApp, gateway: Gateway): void {
  const { store, meter } = gateway;

  app.get("/v2/usage", { schema: usage }, async ({ user, share, query }) => {
    const owner = listedOwner(user, query.user);
    if (owner === false) return { rows: [] };
    const rows = await store.usage.report({ ...query, user: owner }, (read) =>
      share.pacer.read(read, costOf),
    );
    return { rows };
  });

  app.get("/v2/usage/pull-requests", { schema: pullRequests }, async ({ user, query }) => {
    const owner = listedOwner(user, query.user);
    if (owner === false) return { agents: [], pullRequests: [] };
    const rows = await store.pullRequests.list({ ...query, user: owner }, query.limit);
    return {
      agents: await store.pullRequests.totals({ ...query, user: owner }),
      pullRequests: rows.map((row) => ({ ...row, user: row.owner, openedAt: isoTime(row.openedAt) })),
    };
  });

  app.get("/v2/budgets", { schema: budgets }, async ({ user }) => {
    const others = user.admin ? await everyone(gateway.config, store.usage) : [];
    const balances = [];
    for (const name of new Set([user.name, ...others].sort())) {
      const budget = gateway.users.peek(name)?.budget;
      if (budget) balances.push(await meter.balance(name, budget));
    }
    return { budgets: balances };
  });
}

function costOf(rows: UsageRow[]): number {
  return rows.reduce((cost, { requests }) => cost + requests * CALL_COST, QUERY_COST);
}

/** The config does not name OIDC users, so they are known by what they have spent. */
async function everyone({ auth }: Config, table: UsageTable): Promise<string[]> {
  const budget = auth.oidc?.budget;
  const spenders = budget ? await table.spenders(periodOf(budget.per, Date.now()).start) : [];
  return [...auth.tokens.map(({ name }) => name), ...spenders];
}
