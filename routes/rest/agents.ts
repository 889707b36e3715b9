import { z } from "zod";
import type { Agent } from "../../client/agents.ts";
import type { Me } from "../../client/tokens.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Metrics } from "../../src/metrics.ts";
import { type TypedApp, unmetered } from "./schemas.ts";
import { profileFields } from "./users.ts";

const breaker = z.object({ state: z.enum(["closed", "open", "half-open"]), retryAfterMs: z.number() });

const agent = z.object({
  name: z.string(),
  default: z.boolean(),
  version: z.string().nullable().describe("As the agent gave it at its latest start"),
  lastStartedAt: z.iso.datetime().nullable().describe("Null if it has not started with its present settings"),
  lastFailure: z
    .object({
      at: z.iso.datetime(),
      cause: z.string(),
      fix: z.string(),
      stderr: z.string().optional().describe("Only for the user whose worker it was"),
    })
    .nullable(),
  pool: z.object({
    processes: z.int().describe("Spares included"),
    spares: z.int(),
    busy: z.int(),
    sessions: z.int().describe("Sessions that have a worker"),
    queued: z.int(),
    maxProcesses: z.int(),
  }),
  breaker: breaker.describe("The one that the caller meets"),
  userBreakers: z
    .array(breaker.extend({ user: z.string() }))
    .optional()
    .describe("Only for an admin: the users whose own breaker is not closed"),
  firstTokenMs: z
    .object({ median: z.number(), p95: z.number() })
    .nullable()
    .describe("Over the last 100 turns on the node that answers"),
});

const me = {
  summary: "Who the token stands for",
  response: {
    200: z.object({ name: z.string(), admin: z.boolean(), workspace: z.string(), ...profileFields }),
  },
};
const list = {
  summary: "The agents that the user may use, with their pools and breakers",
  response: { 200: z.object({ agents: z.array(agent) }) },
};
const scrape = { summary: "This node's metrics, for Prometheus" };

export function agentRoutes(app: TypedApp, gateway: Gateway): void {
  const { events, meter, pools, sessions, connections, agentStatus } = gateway;
  const metrics = new Metrics({
    events,
    meter,
    pools,
    sessions,
    connections,
    runQueue: gateway.store.runQueue,
  });

  app.get(
    "/v2/me",
    { schema: me, config: unmetered },
    async ({ user }): Promise<Me> => ({ ...user, ...user.profile }),
  );

  app.get("/v2/agents", { schema: list, config: unmetered }, async ({ user }) => {
    const agents = agentStatus(user);
    const standard = agents.length > 0 ? pools.get(user, undefined).agent.name : undefined;
    return {
      agents: agents.map((status) => ({
        ...status,
        default: status.name === standard,
        firstTokenMs: metrics.firstTokenMs(status.name),
      })) satisfies Agent[],
    };
  });

  app.get("/metrics", { schema: scrape, config: unmetered }, async (_, reply) =>
    reply.type(metrics.registry.contentType).send(await metrics.registry.metrics()),
  );
}
