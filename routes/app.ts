import Fastify, { type FastifyBaseLogger, type FastifyInstance, LogController } from "fastify";
import { serializerCompiler } from "fastify-type-provider-zod";
import { MAX_MESSAGE_BYTES } from "../client/wire.ts";
import type { Gateway } from "../src/gateway.ts";
import type { Reloads } from "../src/reloads.ts";
import { registerAccess } from "./access.ts";
import { acpRoutes } from "./acp/index.ts";
import { meterRequests } from "./bodies.ts";
import { channelRoutes } from "./channels/index.ts";
import { healthRoutes } from "./health.ts";
import { hookRoutes } from "./hooks.ts";
import { mcpRoutes } from "./mcp/index.ts";
import { describeRoutes } from "./openapi.ts";
import { registerProblems } from "./problem.ts";
import { metadataRoutes } from "./protected-resource.ts";
import { reloadRoutes } from "./reload.ts";
import { restRoutes } from "./rest/index.ts";
import { rpcRoutes } from "./rpc/index.ts";
import { signInRoutes } from "./sign-in.ts";
import { uiRoutes } from "./ui.ts";

const SURFACES = [
  healthRoutes,
  rpcRoutes,
  acpRoutes,
  restRoutes,
  channelRoutes,
  mcpRoutes,
  hookRoutes,
  signInRoutes,
  metadataRoutes,
  reloadRoutes,
  uiRoutes,
];

/** Every surface of the gateway, ready to listen. */
export function buildApp(gateway: Gateway, reloads: Reloads): FastifyInstance {
  const { config, logger } = gateway;
  const level = config.logLevel === "silent" ? "silent" : "warn";
  const app = Fastify({
    // Fastify's own news is of no use to an operator, and a request's URL may hold a secret.
    loggerInstance: logger.child({}, { level }) as FastifyBaseLogger,
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: MAX_MESSAGE_BYTES,
    routerOptions: { maxParamLength: 1024 },
    forceCloseConnections: true,
  });
  app.setSerializerCompiler(serializerCompiler);
  registerProblems(app);
  registerAccess(app, gateway);
  meterRequests(app);
  describeRoutes(app);
  for (const routes of SURFACES) app.register(routes, { gateway, reloads });
  return app;
}
