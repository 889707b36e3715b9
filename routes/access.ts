import { isIPv4, type Socket } from "node:net";
import cors from "@fastify/cors";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { CONNECTION_HEADER } from "../client/wire.ts";
import type { Config } from "../src/config/schema.ts";
import { callerCheck } from "../src/environments/host.ts";
import type { Gateway } from "../src/gateway.ts";
import type { Resources } from "../src/resources/resources.ts";
import { FailedSignIns } from "../src/users/failed-sign-ins.ts";
import { IssuerUnavailable } from "../src/users/oidc-claims.ts";
import type { Share } from "../src/users/shares.ts";
import type { User } from "../src/users/user.ts";
import { Bearer } from "./bearer.ts";
import { Problem } from "./problem.ts";
import { challengeFor } from "./protected-resource.ts";

declare module "fastify" {
  interface FastifyRequest {
    /** Set on every route that is not public. */
    user: User;
    token: string | undefined;
    bearer: Bearer;
    share: Share;
  }
  interface FastifyContextConfig {
    /** The route needs no token. */
    public?: boolean;
    /** The route refuses a foreign page, even one that has a token. */
    checksOrigin?: boolean;
    /** The route refuses an agent, even one that has been given a token. */
    refusesWorkers?: boolean;
    /** The REST route does not count toward the user's request rate. */
    unmetered?: boolean;
  }
}

const FOREIGN_PAGE = "This page may not call the gateway. Add its origin to cors.origins.";
const OWN_WORKER =
  "An agent may not call the gateway that runs it. To let one, configure a token and give it to that agent.";
const NOT_FOR_WORKERS = "An agent may not open a shell or a forward. Run this outside the session.";

/** Adds CORS, and finds the user behind every request or refuses it. */
export function registerAccess(app: FastifyInstance, gateway: Gateway): void {
  const { credentials, events, shares, resources, audit } = gateway;
  const failures = new FailedSignIns(audit);
  app.addHook("preClose", async () => failures.flush());
  const isWorker = workerCheck(resources);

  app.register(cors, {
    origin: (origin, done) => done(null, origin !== undefined && isListed(gateway.config, origin)),
    methods: ["GET", "POST", "PUT", "DELETE"],
    exposedHeaders: [
      CONNECTION_HEADER,
      "acp-connection-id",
      "mcp-session-id",
      "retry-after",
      "www-authenticate",
      "location",
    ],
    maxAge: 600,
  });

  app.decorateRequest("user");
  app.decorateRequest("token");
  app.decorateRequest("bearer");
  app.decorateRequest("share");
  app.addHook("onRequest", async (request, reply) => {
    if (request.routeOptions.config.public) return;
    const { users, config } = gateway;
    if (users.open) {
      if (await isWorker(request.socket)) throw new Problem(403, OWN_WORKER);
      refuseWebPages(request, config);
    } else if (request.routeOptions.config.checksOrigin) refuseForeignOrigin(request, config);
    request.token = tokenOf(request);
    const verdict = await credentials.check(request.token).catch((error) => {
      if (!(error instanceof IssuerUnavailable)) throw error;
      request.log.warn(error.message);
      throw new Problem(503, "The OIDC issuer cannot be reached, so the token cannot be checked. Try again.");
    });
    if (verdict.type !== "granted") {
      if (request.token) failures.count(request.ip);
      if (verdict.type === "forbidden") throw new Problem(403, verdict.reason);
      reply.header("www-authenticate", challengeFor(request, config));
      throw new Problem(401, `${verdict.reason} Send a valid token as Authorization: Bearer <token>.`);
    }
    if (request.routeOptions.config.refusesWorkers && (await isWorker(request.socket)))
      throw new Problem(403, NOT_FOR_WORKERS);
    request.bearer = new Bearer(request.token, verdict, credentials, events);
    request.user = verdict.user;
    request.share = shares.of(verdict.user.name);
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
  if (isForeign) throw new Problem(403, FOREIGN_PAGE);
}

/** With no token, an agent could otherwise approve its own requests. Each connection is looked into once. */
function workerCheck(resources: Resources): (socket: Socket) => Promise<boolean> {
  const isWorker = callerCheck(() => resources.running);
  const verdicts = new WeakMap<Socket, Promise<boolean>>();
  return (socket) => {
    const verdict = verdicts.get(socket) ?? isWorker(socket);
    verdicts.set(socket, verdict);
    return verdict;
  };
}

/** `Host` proves an origin the gateway's own only on loopback, since a page can make its own name lead here. */
function refuseForeignOrigin({ headers: { origin, host }, hostname }: FastifyRequest, config: Config): void {
  if (origin === undefined || isListed(config, origin)) return;
  if (isLoopback(hostname) && origin === `http://${host}`) return;
  if (!config.publicUrl || origin !== new URL(config.publicUrl).origin) throw new Problem(403, FOREIGN_PAGE);
}

function isListed(config: Config, origin: string): boolean {
  return config.cors.origins.some((each) => each === "*" || each.toLowerCase().replace(/\/$/, "") === origin);
}

export function tokenOf({ headers }: FastifyRequest): string | undefined {
  const bearer = headers.authorization?.match(/^bearer +(.+)$/i)?.[1];
  if (bearer) return bearer;
  // A browser cannot set a header on a WebSocket.
  const encoded = headers["sec-websocket-protocol"]?.match(/(?:^|[\s,])bearer\.([\w-]+)/)?.[1];
  return encoded && Buffer.from(encoded, "base64url").toString();
}
