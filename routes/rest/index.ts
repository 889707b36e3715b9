import type { FastifyInstance } from "fastify";
import type { Gateway } from "../../src/gateway.ts";

export async function restRoutes(_app: FastifyInstance, _options: { gateway: Gateway }): Promise<void> {}
