import { existsSync } from "node:fs";
import { join } from "node:path";
import fastifyStatic from "@fastify/static";
import type { FastifyInstance } from "fastify";
import { packageRoot } from "../src/package.ts";
import { Problem } from "./problem.ts";

const ROOT = join(packageRoot, "dist", "console");

const HEADERS = {
  "content-security-policy": [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "font-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ].join("; "),
  "cross-origin-opener-policy": "same-origin",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
};

/** The console's files. They hold no data, and the page must load before anyone can sign in. */
export async function uiRoutes(app: FastifyInstance): Promise<void> {
  const options = { config: { public: true }, schema: { hide: true } };
  await app.register(fastifyStatic, { root: ROOT, serve: false, suppressWarning: true });

  // Relative, so that a proxy can serve the gateway under any path.
  for (const path of ["/", "/ui"]) app.get(path, options, (_request, reply) => reply.redirect("ui/"));

  app.get<{ Params: { "*": string } }>("/ui/*", options, (request, reply) => {
    if (!existsSync(ROOT)) throw new Problem(404, "The console has not been built. Run npm run build.");
    const file = request.params["*"] || "index.html";
    // An asset's name holds a hash of its content.
    const caching = file.startsWith("assets/") ? { immutable: true, maxAge: "1y" } : {};
    return reply.headers(HEADERS).sendFile(file, caching);
  });
}
