import swagger from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import { jsonSchemaTransform } from "fastify-type-provider-zod";
import { version } from "../src/package.ts";

/** Serves a description of the routes that are added after this call, made from their schemas. */
export function describeRoutes(app: FastifyInstance): void {
  app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "acp-gateway", version, description: "Errors are application/problem+json." },
      components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
      security: [{ token: [] }],
    },
    transform(input) {
      const { schema, url } = jsonSchemaTransform(input);
      return { schema: input.route.config?.public ? { ...schema, security: [] } : schema, url };
    },
  });
  app.get("/openapi.json", { schema: { hide: true } }, async () => app.swagger());
}
