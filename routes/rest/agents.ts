import { z } from "zod";
import type { Gateway } from "../../src/gateway.ts";
import { Metrics } from "../../src/metrics.ts";
import type { TypedApp } from "./schemas.ts";

const agent = z.object({
  name: z.string(),
  default: z.boolean(),
  pool: z.object({
    processes: z.int().describe("Spares included"),
    spares: z.int(),
    busy: z.int(),
    sessions: z.int().describe("Sessions that have a worker"),
    queued: z.int(),
    maxProcesses: z.int(),
  }),
  breaker: z.object({ state: z.enum(["closed", "open", "half-open"]), retryAfterMs: z.number() }),
  firstTokenMs: z
    .object({ median: z.number(), p95: z.number() })
    .nullable()
    .describe("Over the last 100 turns on the node that answers"),
});

const config = { unmetered: true };
const me = {
  summary: "Who the token stands for",
  response: { 200: z.object({ name: z.string(), admin: z.boolean(), workspace: z.string() }) },
};
const list = {
  summary: "The agents that the user may use, with their pools and breakers",
  response: { 200: z.object({ agents: z.array(agent) }) },
};

export function agentRoutes(app: TypedApp, gateway: Gateway): void {
  const metrics = new Metrics(gateway);

  app.get("/v2/me", { schema: me, config }, async ({ user }) => user);

  app.get("/v2/agents", { schema: list, config }, async ({ user }) => {
    const agents = await gateway.agentStatus(user);
    const standard = agents.length > 0 ? gateway.pools.get(user, undefined).agent.name : undefined;
    return {
      agents: agents.map((status) => ({
        ...status,
        default: status.name === standard,
        firstTokenMs: metrics.firstTokenMs(status.name),
      })),
    };
  });

  app.get(
    "/metrics",
    { schema: { summary: "This node's metrics, for Prometheus" }, config },
    async (_, reply) => reply.type(metrics.registry.contentType).send(await metrics.registry.metrics()),
  );
}
