import type { FastifyInstance } from "fastify";
import type { Gateway } from "../../src/gateway.ts";
import { parseBody } from "../parse-body.ts";
import { agentRoutes } from "./agents.ts";
import { approvalRoutes } from "./approvals.ts";
import { auditRoutes } from "./audit.ts";
import { historyRoutes } from "./history.ts";
import { runRoutes } from "./runs.ts";
import { sessionRoutes } from "./sessions.ts";

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route does not count toward the user's request rate. */
    unmetered?: boolean;
  }
}

const GROUPS = [agentRoutes, sessionRoutes, historyRoutes, approvalRoutes, auditRoutes, runRoutes];

/** The plain HTTP routes, for programs that do not speak ACP. */
export async function restRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  app.addHook("onRequest", async ({ user, routeOptions }) => {
    if (!routeOptions.config.unmetered) gateway.rates.take(user);
  });
  app.addContentTypeParser(
    "application/json",
    { parseAs: "string" },
    async (_request: unknown, body: string) => (body === "" ? undefined : parseBody(body)),
  );
  for (const routes of GROUPS) routes(app.withTypeProvider(), gateway);
}
