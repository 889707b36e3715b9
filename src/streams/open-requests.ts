import { ACP } from "../../client/methods.ts";
import type { Outbox } from "../connections/outbox.ts";
import { isRefusal, type Outcome, type RpcError, resultOf, toRpcError } from "../rpc/errors.ts";
import { errorText, type Request, type RequestId, resultText, stringOf } from "../rpc/message.ts";
import { type Client, originOf } from "../sessions/client.ts";
import { answerTo, turnOfRequest } from "../sessions/log/history.ts";
import { interrupted, streamGap } from "../sessions/refusals.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { Store } from "../store/store.ts";

const REMEMBERED = 64;

/** A request, as much of it as is stored. */
export interface Pending {
  id: RequestId;
  method: string;
  sessionId: string;
}

export interface OpenRequest extends Pending {
  /** Present until it is ready. */
  answer?: Promise<string>;
  /** Where its answer goes: in the POST's body, or on the stream, where it is `due` until it has been `queued`. */
  delivery: "body" | "due" | "queued";
  /** It came as a retry, so its first attempt may still be on the way. */
  wasRetried: boolean;
}

type Logs = { sessions: Sessions; store: Store };
type Asker = Pick<Client, "user" | "uid">;

/** A connection's open requests and a few that have ended, for a retry to join. An older prompt is found in the log. */
export class OpenRequests {
  private readonly byId = new Map<RequestId, OpenRequest>();
  private readonly ended = new Set<RequestId>();

  /** `taken` are the requests whose answers an earlier gateway put on the stream. */
  constructor(
    private readonly outbox: Pick<Outbox, "addNote">,
    taken: RequestId[],
  ) {
    for (const id of taken) {
      this.byId.set(id, { id, method: "", sessionId: "", delivery: "queued", wasRetried: false });
      this.ended.add(id);
    }
  }

  get due(): Pending[] {
    return this.with("due").map(({ id, method, sessionId }) => ({ id, method, sessionId }));
  }

  get taken(): RequestId[] {
    return [...this.with("queued"), ...this.with("due")].map(({ id }) => id).slice(-REMEMBERED);
  }

  /** Gives the request that this message is a copy of. Otherwise it makes a new one, and calls `run` with it. */
  take(message: Request, isRetry: boolean, run: (request: OpenRequest) => Promise<string>): OpenRequest {
    const { id, method, params } = message;
    const known = this.byId.get(id);
    const isCopy = isRetry || (method === ACP.prompt && known?.wasRetried === true);
    const wasRetried = isCopy && method === ACP.prompt;
    if (isCopy && known && (known.answer || known.delivery !== "body")) {
      known.wasRetried ||= wasRetried;
      return known;
    }
    const sessionId = stringOf(params?.sessionId).slice(0, 1024);
    const request: OpenRequest = { id, method, sessionId, delivery: "body", wasRetried };
    request.answer = run(request).finally(() => {
      request.answer = undefined;
      if (request.delivery !== "due") this.end(request);
    });
    // A second request under an open id is being refused, and must not displace the first.
    if (!known?.answer) this.remember(request);
    return request;
  }

  /** Takes over a request that an earlier gateway left open, and whose answer is still to come. */
  resume({ id, method, sessionId }: Pending, answer: Promise<string>): void {
    this.byId.delete(id);
    this.answerOnStream(
      this.take({ id, method, params: { sessionId } }, true, () => answer),
      answer,
    );
  }

  /** Puts the answer on the stream when it is ready, after the updates that came before it. */
  answerOnStream(request: OpenRequest, answer: Promise<string>): void {
    if (request.delivery !== "body") return;
    request.delivery = "due";
    if (!this.byId.get(request.id)?.answer) this.remember(request);
    void answer.then((text) => this.queue(request, text));
  }

  failDue(error: RpcError): void {
    for (const request of this.with("due")) this.queue(request, errorText(request.id, error));
  }

  private queue(request: OpenRequest, text: string): void {
    if (request.delivery !== "due") return;
    request.delivery = "queued";
    if (!request.answer) this.end(request);
    this.outbox.addNote(text, request.id);
  }

  private remember(request: OpenRequest): void {
    this.ended.delete(request.id);
    this.byId.set(request.id, request);
  }

  private end(request: OpenRequest): void {
    if (this.byId.get(request.id) !== request) return;
    if (request.delivery === "body" && !request.wasRetried) this.byId.delete(request.id);
    else this.ended.add(request.id);
    const [oldest] = this.ended;
    if (oldest !== undefined && this.ended.size > REMEMBERED && this.ended.delete(oldest))
      this.byId.delete(oldest);
  }

  private with(delivery: OpenRequest["delivery"]): OpenRequest[] {
    return [...this.byId.values()].filter((request) => request.delivery === delivery);
  }
}

/** A gateway may have died after it started a prompt's turn, and before it recorded the request. */
export async function isLogged({ sessions, store }: Logs, asker: Asker, request: Pending): Promise<boolean> {
  const session = await sessions.find(asker.user, request.sessionId);
  return Boolean(session && (await turnOfRequest(store.log, session.record, originOf(asker, request.id))));
}

/** Undefined unless the request is a prompt that an earlier gateway queued, and that has yet to be answered. */
export async function followQueued(
  { sessions }: Logs,
  asker: Asker,
  { id, method, sessionId }: Pending,
): Promise<{ answer: Promise<string> } | undefined> {
  const session = method === ACP.prompt ? await sessions.find(asker.user, sessionId) : undefined;
  const queued = await session?.queue.follow(originOf(asker, id));
  const textOf = ({ result, error }: Outcome) => (error ? errorText(id, error) : resultText(id, result));
  return queued && { answer: queued.outcome.then(textOf) };
}

export async function answerFromLog(
  { sessions, store }: Logs,
  asker: Asker,
  { id, method, sessionId }: Pending,
): Promise<string> {
  try {
    if (method !== ACP.prompt) throw streamGap();
    const { record, log } = await sessions.open(asker.user, sessionId);
    if (record.state === "running") await log.recover();
    const origin = originOf(asker, id);
    const turn = await turnOfRequest(store.log, record, origin);
    const outcome = turn && (await answerTo(store.log, record.key, turn, origin));
    if (!outcome) throw interrupted();
    return resultText(id, resultOf(outcome));
  } catch (error) {
    // The log may well hold a result, so it is left for the next request to try.
    if (isRefusal(error, "storage_failed")) throw error;
    return errorText(id, toRpcError(error));
  }
}
