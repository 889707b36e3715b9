import { isIPv4 } from "node:net";
import cors from "@fastify/cors";
import type { FastifyInstance, FastifyRequest } from "fastify";
import type { Config } from "../src/config/schema.ts";
import type { AuditRecord } from "../src/policy/audit.ts";
import { FailedSignIns } from "../src/users/failed-sign-ins.ts";
import { IssuerUnavailable } from "../src/users/oidc.ts";
import type { User } from "../src/users/user.ts";
import type { Users } from "../src/users/users.ts";
import { Problem } from "./problem.ts";

declare module "fastify" {
  interface FastifyRequest {
    /** Set on every route that is not public. */
    user: User;
    token: string | undefined;
  }
  interface FastifyContextConfig {
    /** The route needs no token. */
    public?: boolean;
  }
}

interface Guarded {
  readonly config: Config;
  readonly users: Users;
  audit(record: AuditRecord): void;
}

/** Adds CORS, and finds the user behind every request or refuses it. */
export function registerAccess(app: FastifyInstance, gateway: Guarded): void {
  const failures = new FailedSignIns((record) => gateway.audit(record));
  app.addHook("preClose", async () => failures.flush());

  app.register(cors, {
    origin: (origin, done) => done(null, origin !== undefined && isListed(gateway.config, origin)),
    methods: ["GET", "POST", "DELETE"],
    exposedHeaders: ["x-acp-connection-id", "acp-connection-id", "mcp-session-id", "retry-after"],
    maxAge: 600,
  });

  app.decorateRequest("user");
  app.decorateRequest("token");
  app.addHook("onRequest", async (request) => {
    if (request.routeOptions.config.public) return;
    const { users, config } = gateway;
    if (users.open) refuseWebPages(request, config);
    request.token = tokenOf(request);
    const user = await users.authenticate(request.token).catch((error) => {
      if (!(error instanceof IssuerUnavailable)) throw error;
      request.log.warn(error.message);
      throw new Problem(503, "The OIDC issuer cannot be reached, so the token cannot be checked. Try again.");
    });
    if (!user) {
      failures.count(request.ip);
      const fault = request.token ? "The token is unknown or has expired." : "This gateway needs a token.";
      throw new Problem(401, `${fault} Send a valid one as Authorization: Bearer <token>.`);
    }
    request.user = user;
  });
}

/** Takes a name or an address, with or without the brackets of a URL. */
export function isLoopback(host: string): boolean {
  const bare = host
    .toLowerCase()
    .replace(/^\[(.*)\]$/, "$1")
    .replace(/^::ffff:/, "");
  return bare === "localhost" || bare === "::1" || (isIPv4(bare) && bare.startsWith("127."));
}

/** With no token, any page in the user's browser could otherwise drive their agents. */
function refuseWebPages(request: FastifyRequest, config: Config): void {
  // A page whose own name was made to resolve to this machine still sends that name.
  if (isLoopback(config.host) && !(isLoopback(request.hostname) && isLoopback(request.ip))) {
    throw new Problem(403, "With no token configured, the gateway answers only as localhost. Configure one.");
  }
  const { origin, host, "sec-fetch-site": site } = request.headers;
  // An image or a link sends no Origin.
  const isForeign =
    origin === undefined
      ? site === "cross-site" || site === "same-site"
      : origin !== `http://${host}` && origin !== `https://${host}` && !isListed(config, origin);
  if (isForeign)
    throw new Problem(403, "This page may not call the gateway. Add its origin to cors.origins.");
}

function isListed(config: Config, origin: string): boolean {
  return config.cors.origins.some((each) => each === "*" || each.toLowerCase().replace(/\/$/, "") === origin);
}

function tokenOf({ headers }: FastifyRequest): string | undefined {
  const bearer = headers.authorization?.match(/^bearer +(.+)$/i)?.[1];
  if (bearer) return bearer;
  // A browser cannot set a header on a WebSocket.
  const encoded = headers["sec-websocket-protocol"]?.match(/(?:^|[\s,])bearer\.([\w-]+)/)?.[1];
  return encoded && Buffer.from(encoded, "base64url").toString();
}
