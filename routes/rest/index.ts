import type { Gateway } from "../../src/gateway.ts";
import { readBodies } from "../bodies.ts";
import { parseBody } from "../read-message.ts";
import { agentRoutes } from "./agents.ts";
import { approvalRoutes } from "./approvals.ts";
import { auditRoutes } from "./audit.ts";
import { checkoutRoutes } from "./checkouts.ts";
import { fileRoutes } from "./files.ts";
import { historyRoutes } from "./history.ts";
import { Ownership } from "./ownership.ts";
import { runRoutes } from "./runs.ts";
import { scheduleRoutes } from "./schedules.ts";
import type { TypedApp } from "./schemas.ts";
import { sessionRoutes } from "./sessions.ts";
import { sharingRoutes } from "./sharing.ts";
import { tokenRoutes } from "./tokens.ts";
import { usageRoutes } from "./usage.ts";
import { userRoutes } from "./users.ts";

/** The plain HTTP routes, for programs that do not speak ACP. */
export async function restRoutes(app: TypedApp, { gateway }: { gateway: Gateway }): Promise<void> {
  const { store, sessions, approvals, runs, credentials, rates, audit } = gateway;
  const ownership = new Ownership(sessions, credentials.accounts, audit);
  app.addHook("onRequest", async ({ user, routeOptions }) => {
    if (!routeOptions.config.unmetered) rates.take(user);
  });
  readBodies(app, (body) => (body === "" ? undefined : parseBody(body)));
  tokenRoutes(app, gateway);
  userRoutes(app, gateway);
  agentRoutes(app, gateway);
  sessionRoutes(app, gateway, ownership);
  sharingRoutes(app, gateway, ownership);
  historyRoutes(app, store, ownership);
  checkoutRoutes(app, gateway, ownership);
  fileRoutes(app, ownership);
  approvalRoutes(app, approvals);
  auditRoutes(app, gateway);
  usageRoutes(app, gateway);
  runRoutes(app, runs, ownership);
  scheduleRoutes(app, gateway);
}
