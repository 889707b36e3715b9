export const META = "acp-gateway";

export type Params = Record<string, unknown>;
export type RequestId = string | number;

export interface ErrorBody {
  code: number;
  message: string;
  data?: unknown;
}

export interface Message {
  id?: RequestId;
  method?: string;
  params?: Params;
  result?: unknown;
  error?: ErrorBody;
}

/* An agent's fields pass through the gateway unchecked, so they are read with these. */

export function fieldsOf(value: unknown): Params {
  return typeof value === "object" && value !== null ? (value as Params) : {};
}

export function listOf(value: unknown): Params[] {
  return Array.isArray(value) ? value.filter((item) => typeof item === "object" && item !== null) : [];
}

export function textOf(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

export function metaOf(value: unknown): Params {
  return fieldsOf(fieldsOf(fieldsOf(value)._meta)[META]);
}

/** A page served over plain HTTP has no `crypto.randomUUID`. */
export function uniqueId(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
}
