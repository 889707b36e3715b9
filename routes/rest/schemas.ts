import type {
  FastifyBaseLogger,
  FastifyInstance,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import { z } from "zod";

/** An app whose handlers take their types from their zod schemas. */
export type TypedApp = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

/** Text to look for in the database. PostgreSQL fails on a NUL. */
export const filter = z
  .string()
  .refine((text) => !text.includes("\0"), "remove the NUL")
  .optional();

export const idParams = z.object({ id: z.string() });
export const anyObject = z.record(z.string(), z.unknown());
export const noContent = { 204: z.null().describe("Done") };

export function pageSize(standard: number, most: number) {
  return z.coerce.number().int().min(1).max(most).default(standard);
}

export function isoTime(milliseconds: number): string {
  return new Date(milliseconds).toISOString();
}
