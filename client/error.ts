import { AUTH_REQUIRED, type ErrorBody, fieldsOf, textOf } from "./wire.ts";

const HTTP_CODES: Record<number, string> = { 401: "unauthorized", 403: "forbidden" };

/** `code` is stable: the gateway's `data.code`, or one of the client's own. */
export class GatewayError extends Error {
  override readonly name = "GatewayError";

  constructor(
    readonly code: string,
    message: string,
    /** The JSON-RPC error's `data`, if there was one. */
    readonly data?: unknown,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function fromRpc(cause: ErrorBody): GatewayError {
  const { code, message, data } = cause;
  const own = code === AUTH_REQUIRED ? "auth_required" : textOf(fieldsOf(data).code);
  return new GatewayError(own ?? "agent_error", message, data, { cause });
}

export async function fromHttp(response: Response): Promise<GatewayError> {
  const { status, url } = response;
  const { code, detail } = fieldsOf(await response.json().catch(() => undefined));
  return new GatewayError(
    HTTP_CODES[status] ?? textOf(code) ?? "http_error",
    textOf(detail) ?? `${url} answered with HTTP ${status}. Check that it is the gateway's address.`,
  );
}

export function unreachable(url: string | URL): GatewayError {
  const message = `The gateway at ${new URL(url).origin} cannot be reached. Check that it runs, then try again.`;
  return new GatewayError("gateway_unreachable", message);
}

export function hasCode(error: unknown, ...codes: string[]): error is GatewayError {
  return error instanceof GatewayError && codes.includes(error.code);
}
