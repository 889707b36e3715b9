import { AUTH_REQUIRED, REFUSED } from "../../client/wire.ts";
import { reportFault } from "../faults.ts";
import { type ErrorBody, fieldsOf, type Params } from "./message.ts";

/** A JSON-RPC error. One that came from an agent or a client passes through unchanged. */
export class RpcError extends Error {
  constructor(
    readonly code: number,
    message: string,
    readonly data?: unknown,
  ) {
    super(message);
  }

  toJSON(): ErrorBody {
    return { code: this.code, message: this.message, data: this.data };
  }
}

const INVALID_REQUEST = -32600;
const INVALID_PARAMS = -32602;
const INTERNAL = -32603;

/** Every stable `data.code`, with its JSON-RPC code and, for the REST routes, its HTTP status. */
const REFUSALS = {
  invalid_request: [INVALID_REQUEST, 400],
  invalid_params: [INVALID_PARAMS, 400],
  method_not_found: [-32601, 404],
  request_cancelled: [-32800, 409],
  message_too_large: [INVALID_REQUEST, 413],
  unknown_agent: [INVALID_PARAMS, 400],
  unknown_repository: [INVALID_PARAMS, 400],
  unknown_ref: [INVALID_PARAMS, 400],
  connection_not_found: [REFUSED, 404],
  connection_in_use: [REFUSED, 409],
  connection_closed: [REFUSED, 409],
  stream_gap: [REFUSED, 409],
  session_not_found: [-32002, 404],
  approval_not_found: [-32002, 404],
  file_not_found: [-32002, 404],
  file_exists: [REFUSED, 412],
  run_not_found: [-32002, 404],
  schedule_not_found: [-32002, 404],
  schedule_busy: [REFUSED, 409],
  idempotency_key_reused: [INVALID_PARAMS, 422],
  session_busy: [REFUSED, 409],
  session_moved: [REFUSED, 409],
  environment_closed: [REFUSED, 409],
  port_unreachable: [REFUSED, 502],
  no_checkout: [REFUSED, 409],
  no_forge: [REFUSED, 409],
  pull_request_closed: [REFUSED, 409],
  push_rejected: [REFUSED, 409],
  changes_moved: [REFUSED, 409],
  work_left_out: [REFUSED, 409],
  nothing_to_push: [REFUSED, 409],
  unfinished_merge: [REFUSED, 409],
  setup_failed: [REFUSED, 422],
  credentials_required: [REFUSED, 409],
  client_unavailable: [REFUSED, 409],
  token_expired: [REFUSED, 401],
  rate_limited: [REFUSED, 429],
  quota_exceeded: [REFUSED, 429],
  budget_exceeded: [REFUSED, 429],
  model_not_priced: [REFUSED, 403],
  path_denied: [REFUSED, 403],
  policy_denied: [REFUSED, 403],
  pool_exhausted: [REFUSED, 503],
  circuit_open: [REFUSED, 503],
  shutting_down: [REFUSED, 503],
  checkout_failed: [INTERNAL, 502],
  forge_refused: [INTERNAL, 502],
  forge_unavailable: [INTERNAL, 503],
  model_failed: [INTERNAL, 502],
  agent_exited: [INTERNAL, 502],
  agent_stalled: [INTERNAL, 504],
  turn_interrupted: [INTERNAL, 503],
  storage_failed: [INTERNAL, 503],
  internal_error: [INTERNAL, 500],
} as const;

export type RefusalCode = keyof typeof REFUSALS;

/** The gateway's own refusal. Its message says what to do, and its `data.code` is stable. */
export class Refusal extends RpcError {
  readonly status: number;

  constructor(
    readonly reason: RefusalCode,
    message: string,
    details: Record<string, unknown> = {},
  ) {
    super(REFUSALS[reason][0], message, { code: reason, ...details });
    this.status = REFUSALS[reason][1];
  }
}

export function isRefusal(error: unknown, reason: RefusalCode): error is Refusal {
  return error instanceof Refusal && error.reason === reason;
}

/** A refusal's `data.code`. An agent's own error may have none, or anything at all. */
export function reasonOf({ data }: ErrorBody): unknown {
  return fieldsOf(data).code ?? "agent_error";
}

export function isAuthRequired(error: unknown): error is RpcError {
  return error instanceof RpcError && error.code === AUTH_REQUIRED;
}

/** A `catch` for work whose failure need not stop its caller. It logs a bug, and drops an expected `RpcError`. */
export function logIfFault(error: unknown): undefined {
  if (!(error instanceof RpcError)) reportFault(error);
}

export function toRpcError(error: unknown): RpcError {
  if (error instanceof RpcError) return error;
  reportFault(error);
  return new Refusal("internal_error", `The gateway failed: ${messageOf(error)}`);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** How a request ended. */
export type Outcome = { result: Params; error?: undefined } | { error: ErrorBody; result?: undefined };

export function resultOf({ result, error }: Outcome): Params {
  if (error) throw new RpcError(error.code, error.message, error.data);
  return result;
}
