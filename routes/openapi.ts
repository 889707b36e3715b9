import type { FastifyInstance } from "fastify";

export function describeRoutes(_app: FastifyInstance): void {}
