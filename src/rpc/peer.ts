import { ACP } from "../../client/methods.ts";
import { PendingRequests } from "../../client/pending-requests.ts";
import { Refusal, RpcError, toRpcError } from "./errors.ts";
import { type Envelope, hasLongId, longId } from "./limits.ts";
import {
  errorText,
  fieldsOf,
  isRequest,
  type Message,
  notificationText,
  type Params,
  type Request,
  type RequestId,
  type Response,
  resultText,
  stringOf,
} from "./message.ts";

const MAX_OPEN_REQUESTS = 4096;

export interface Incoming {
  id: RequestId;
  /** Aborts when the other side cancels the request or goes away. Its reason says which. */
  signal: AbortSignal;
}

export interface PeerHandlers {
  send(text: string): void;
  request(method: string, params: Params, incoming: Incoming): Promise<unknown>;
  notification(method: string, params: Params): void;
}

export interface RequestOptions {
  /** Withdraws the request: the other side is told, and the promise rejects with the signal's reason. */
  signal?: AbortSignal;
  onId?(id: RequestId): void;
  /** Runs before any later message is handled, which the promise cannot do. */
  onResult?(result: Params): void;
}

/** One end of a JSON-RPC conversation, over any transport. Every request in it ends exactly once. */
export class Peer {
  private readonly outgoing = new PendingRequests();
  private readonly incoming = new Map<unknown, AbortController>();
  private lastId = 0;
  private closedWith?: RpcError;

  constructor(
    private readonly handlers: PeerHandlers,
    private readonly idPrefix?: string,
  ) {}

  get isAnswering(): boolean {
    return this.incoming.size > 0;
  }

  receive(message: Message): void {
    if (message.method === undefined) this.settle(message);
    else if (isRequest(message)) void this.answer(message).then((text) => this.send(text));
    else if (message.method !== ACP.cancelRequest)
      this.handlers.notification(message.method, fieldsOf(message.params));
    else {
      const cancelled = new Refusal("request_cancelled", "The request was cancelled.");
      this.incoming.get(message.params?.requestId)?.abort(cancelled);
    }
  }

  /** Handles a request and gives the text of its answer, for a transport that delivers that itself. */
  async answer({ id, method, params }: Request): Promise<string> {
    const refusal = this.closedWith ?? this.refuse(id);
    if (refusal) return errorText(id, refusal);
    const controller = new AbortController();
    this.incoming.set(id, controller);
    try {
      return resultText(
        id,
        await this.handlers.request(method, fieldsOf(params), { id, signal: controller.signal }),
      );
    } catch (error) {
      return errorText(id, toRpcError(error));
    } finally {
      this.incoming.delete(id);
    }
  }

  async request(
    method: string,
    params: Params,
    { signal, onId, onResult }: RequestOptions = {},
  ): Promise<unknown> {
    if (this.closedWith) throw this.closedWith;
    signal?.throwIfAborted();
    const id = this.idPrefix === undefined ? ++this.lastId : `${this.idPrefix}-${++this.lastId}`;
    const answer = this.outgoing.add(id, (result) => onResult?.(fieldsOf(result)));
    const withdraw = () =>
      this.outgoing.reject(id, signal?.reason) && this.notify(ACP.cancelRequest, { requestId: id });
    signal?.addEventListener("abort", withdraw);
    onId?.(id);
    this.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
    return answer.finally(() => signal?.removeEventListener("abort", withdraw));
  }

  notify(method: string, params: Params): void {
    this.send(notificationText(method, params));
  }

  /** Ends the request that a message which cannot be read makes or answers. False if it has no id. */
  refuseUnread({ id, method }: Envelope, error: RpcError): boolean {
    if (id === undefined) return false;
    if (method === undefined) this.outgoing.reject(id, error);
    else this.send(errorText(id, error));
    return true;
  }

  close(reason: RpcError): void {
    this.closedWith ??= reason;
    this.outgoing.rejectAll(reason);
    for (const controller of this.incoming.values()) controller.abort(reason);
  }

  private send(text: string): void {
    if (!this.closedWith) this.handlers.send(text);
  }

  private settle({ id, result, error }: Response): void {
    if (error == null) this.outgoing.resolve(id, result);
    else {
      const code = Number(stringOf(error.code)) || -32603;
      this.outgoing.reject(id, new RpcError(code, stringOf(error.message ?? error), error.data));
    }
  }

  private refuse(id: RequestId): Refusal | undefined {
    if (hasLongId({ id })) return longId();
    if (this.incoming.has(id)) {
      return new Refusal(
        "invalid_request",
        "A request with this id is still open. Give each request its own id.",
      );
    }
    if (this.incoming.size < MAX_OPEN_REQUESTS) return undefined;
    return new Refusal(
      "rate_limited",
      `${MAX_OPEN_REQUESTS} requests are open already. Wait for some to end.`,
    );
  }
}
