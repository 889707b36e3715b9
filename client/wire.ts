import type { CheckoutRequest } from "./checkouts.ts";

/* What the client and the gateway both know about messages. */

/** The key under `_meta` that holds the gateway's own additions. */
export const GATEWAY_META = "acp-gateway";

/** The key under `_meta` in which a client names its agent. */
export const AGENT_META = "sandboxagent.dev";
export const CONNECTION_HEADER = "x-acp-connection-id";
export const RETRY_HEADER = "x-acp-retry";
export const MAX_MESSAGE_BYTES = 32 * 2 ** 20;

export const AUTH_REQUIRED = -32000;
/** ACP gives meanings to -32000 and -32002, and clients act on them, so other refusals stay clear of both. */
export const REFUSED = -32010;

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

/** The fields of one of ACP's types, as a peer that may break the rules has sent them. */
export type Unchecked<T> = { [Key in T extends unknown ? keyof T : never]?: unknown };

export function isObject(value: unknown): value is Params {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The value if it is an object, else an empty one. Name an ACP type to have the fields' names checked. */
export function fieldsOf<T = Params>(value: unknown): Unchecked<T> {
  return (isObject(value) ? value : {}) as Unchecked<T>;
}

export function listOf(value: unknown): Params[] {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

export function textOf(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}

export function gatewayMetaOf(value: unknown): Params {
  return fieldsOf(fieldsOf(fieldsOf(value)._meta)[GATEWAY_META]);
}

export function withGatewayMeta(params: Params, meta: Params): Params {
  return { ...params, _meta: { ...fieldsOf(params._meta), [GATEWAY_META]: meta } };
}

/** The parameters of `session/new`, asking for a checkout if any part of one is given. */
export function withCheckout(params: Params, { repository, ref }: Partial<CheckoutRequest>): Params {
  if (repository === undefined && ref === undefined) return params;
  return withGatewayMeta(params, { ...gatewayMetaOf(params), checkout: { repository, ref } });
}

/** A page served over plain HTTP has no `crypto.randomUUID`. */
export function uniqueId(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
}

/** A browser cannot set a header on a WebSocket, so the token goes as a subprotocol. */
export function bearerProtocols(token: string | undefined): string[] {
  if (!token) return [];
  const base64 = btoa(String.fromCharCode(...new TextEncoder().encode(token)));
  return [`bearer.${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`];
}
