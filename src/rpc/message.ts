import type { ErrorBody } from "./errors.ts";

export type Params = Record<string, unknown>;
export type RequestId = string | number;

export interface Notification {
  method: string;
  params?: Params;
  id?: undefined;
}

export interface Request {
  method: string;
  params?: Params;
  id: RequestId;
}

export interface Response {
  method?: undefined;
  id: RequestId | null;
  result?: unknown;
  error?: ErrorBody;
}

export type Message = Notification | Request | Response;

/** The key under `_meta` that holds the gateway's own additions. */
export const GATEWAY_META = "acp-gateway";
export const GATEWAY_METHODS = "_gateway/";

export function isMessage(value: unknown): value is Message {
  if (!isObject(value) || value.jsonrpc !== "2.0") return false;
  const hasId = typeof value.id === "string" || typeof value.id === "number";
  if (typeof value.method === "string") return hasId || value.id === undefined;
  return (
    value.method === undefined && (hasId || value.id === null) && ("result" in value || "error" in value)
  );
}

/** Undefined for a line that is not JSON, such as a program's stray output. */
export function parseOrSkip(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

export function isRequest(message: Message): message is Request {
  return message.method !== undefined && message.id !== undefined;
}

export function isObject(value: unknown): value is Params {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The value if it is an object, else an empty one: for reading optional parts of a message. */
export function fieldsOf(value: unknown): Params {
  return isObject(value) ? value : {};
}

/** For a field that should be text. `String()` throws on some JSON, such as `{"toString": 1}`. */
export function textOf(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

export function gatewayMetaOf(params: Params): Params {
  return fieldsOf(fieldsOf(params._meta)[GATEWAY_META]);
}

export function withGatewayMeta(params: Params, meta: Params): Params {
  return { ...params, _meta: { ...fieldsOf(params._meta), [GATEWAY_META]: meta } };
}

export function withoutGatewayMeta(params: Params): Params {
  const { _meta, ...rest } = params;
  if (!isObject(_meta) || !(GATEWAY_META in _meta)) return params;
  const { [GATEWAY_META]: _ours, ...theirs } = _meta;
  return Object.keys(theirs).length > 0 ? { ...rest, _meta: theirs } : rest;
}

export function resultText(id: RequestId, result: unknown): string {
  return JSON.stringify({ jsonrpc: "2.0", id, result: result ?? null });
}

export function errorText(id: RequestId, error: ErrorBody): string {
  return JSON.stringify({ jsonrpc: "2.0", id, error });
}

export function notificationText(method: string, params: Params): string {
  return JSON.stringify({ jsonrpc: "2.0", method, params });
}
