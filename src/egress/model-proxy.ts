import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import type { Logger } from "pino";
import { durationText } from "../../client/wording.ts";
import { Deadline } from "../async/waiting.ts";
import type { ModelFormat } from "../config/model-api-schema.ts";
import type { Config } from "../config/schema.ts";
import type { ModelRoute } from "../launch/model-keys/model-routes.ts";
import { standInKey } from "../launch/placeholders.ts";
import { Refusal } from "../rpc/errors.ts";
import type { MeteredCall } from "../usage/call.ts";
import type { Meter } from "../usage/meter.ts";
import type { CallingWorker } from "./egress.ts";
import { KEY_HEADERS } from "./listener.ts";
import { CallRefused, refusalFor, refuse } from "./model-errors.ts";
import { isConversation, readModelRequest } from "./model-request.ts";
import { relayAnswer, secretsInUrl, sendUpstream } from "./model-upstream.ts";

const MAX_CALLS = 64;
const MAX_SILENCE = 600_000;
/** Charged to the user's pacer, as the bytes of JSON that take about as long. */
const CALL_COST = 16_384;
/** An agent that sees its call fail before it has read the cancel reports an error, or calls again. */
const CANCEL_GRACE = 1000;
const CANCELLED = new CallRefused(400, "The turn was cancelled.");

/** What the model proxy needs of the gateway. */
export interface ModelContext {
  readonly config: Config;
  readonly logger: Logger;
  readonly meter: Meter;
  readonly events: { emit(event: "modelCall", report: ModelCallReport): unknown };
}

export interface ModelCallReport {
  user: string;
  agent: string;
  /** The sessions on the worker that called. */
  sessionIds: string[];
  format: ModelFormat;
  host: string;
  model?: string;
  usage?: MeteredCall["usage"];
  startedAt: number;
  durationMs: number;
  /** Until the head of the upstream's answer, if one came. */
  firstByteMs?: number;
  status?: number;
  /** `error` is the upstream's own. `failed` is an upstream that was down, silent or cut off. */
  outcome: "ok" | "error" | "failed" | "refused" | "cancelled";
}

/** Makes one worker's model calls, with the operator's key in place of the worker's stand-in. */
export class ModelProxy {
  private readonly calls = new Set<AbortController>();

  constructor(
    private readonly routes: ModelRoute[],
    private readonly caller: CallingWorker,
    private readonly context: ModelContext,
  ) {}

  /** Stops what the upstream is doing for this worker. */
  cancel(): void {
    for (const call of this.calls) call.abort(CANCELLED);
  }

  async request(request: IncomingMessage, response: ServerResponse, workerKey: string): Promise<void> {
    const { route, headers } = this.withRealKeys(request.headers, workerKey);
    if (!route) return void response.writeHead(401).end();
    const { user, agent, share, sessionIds } = this.caller;
    const { config, logger, meter, events } = this.context;
    const { format, url: base } = route;
    const who = { user: user.name, agent: agent.name, sessionIds };
    const startedAt = Date.now();
    const seen: Pick<ModelCallReport, "model" | "status" | "firstByteMs" | "outcome"> = { outcome: "ok" };

    const silence = Math.min(MAX_SILENCE, config.timeouts.stall);
    let isWaiting = false;
    const silent = () =>
      isWaiting
        ? new CallRefused(
            429,
            "Your other model calls may spend what is left of your budget. Wait for them to end.",
          )
        : new CallRefused(504, `${base.host} sent nothing for ${durationText(silence)}.`);
    using call = new Deadline(silence, silent);
    const { signal, timer } = call;
    const hangUp = () => call.abort(CANCELLED);
    response.once("close", hangUp);
    this.calls.add(call);
    using memory = share.incoming.reserve();
    let metered: MeteredCall | undefined;
    let fault: string | undefined;
    try {
      if (this.calls.size > MAX_CALLS)
        throw new CallRefused(429, `A worker may have ${MAX_CALLS} model calls open. Wait for some to end.`);
      await share.pacer.admit(CALL_COST);
      const { body, estimate, model } = await readModelRequest(request, format, memory, share.pacer);
      seen.model = model;
      if (estimate) {
        isWaiting = true;
        metered = await meter.admit({
          ...who,
          model,
          upstream: base.origin + base.pathname,
          estimate,
          signal,
          isConversation: !estimate.isSearch && isConversation(body),
        });
        isWaiting = false;
        timer.refresh();
      }
      const answer = await sendUpstream(request, { base, headers, body, signal, metered });
      seen.firstByteMs = Date.now() - startedAt;
      // An error may quote the URL. An answer may just share its words.
      const quoted = (answer.statusCode ?? 0) >= 400 ? secretsInUrl(base) : [];
      const keys = [...this.routes.map(({ key }) => key), ...quoted];
      await relayAnswer(answer, response, { keys, metered, signal, onChunk: () => timer.refresh() });
      response.end();
      if (response.statusCode >= 400) seen.outcome = "error";
    } catch (error) {
      if (signal.aborted) metered?.abandon();
      // The meter's refusal cancels the turn, and is still the cause.
      const cause = error instanceof Refusal ? error : (signal.reason ?? error);
      const refusal = request.socket.destroyed ? CANCELLED : refusalFor(cause, base.host);
      seen.outcome = refusal === CANCELLED ? "cancelled" : refusal.status < 500 ? "refused" : "failed";
      if (seen.outcome === "failed") {
        fault = refusal.message;
        logger.warn({ ...who, reason: fault }, "a model call failed");
      }
      // Agents also probe for what an upstream offers, with other methods, and do without it.
      if (seen.outcome === "refused" && cause instanceof CallRefused && request.method === "POST") {
        meter.noteRefusal(sessionIds, refusal.message);
        if (refusal.status === 404)
          logger.warn({ ...who, reason: refusal.message }, "a model call was refused");
      }
      if (signal.reason === CANCELLED) setTimeout(refuse, CANCEL_GRACE, response, format, refusal).unref();
      else refuse(response, format, refusal);
    } finally {
      response.off("close", hangUp);
      this.calls.delete(call);
      metered?.end(fault);
    }
    if (response.headersSent) seen.status = response.statusCode;
    const durationMs = Date.now() - startedAt;
    events.emit("modelCall", {
      ...who,
      ...seen,
      format,
      host: base.host,
      usage: metered?.usage,
      startedAt,
      durationMs,
    });
  }

  /** Each key goes in the header that had its stand-in, and only toward its own upstream. */
  private withRealKeys(given: IncomingHttpHeaders, workerKey: string) {
    const headers = { ...given };
    let route: ModelRoute | undefined;
    for (const name of KEY_HEADERS) {
      const value = String(given[name]);
      if (!value.includes(workerKey)) continue;
      const [, scheme = "", standIn] = /^(Bearer )?(.*)$/i.exec(value) ?? [];
      const own = this.routes.find((_, index) => standIn === standInKey(workerKey, index));
      route ??= own;
      if (own && own.url.href === route?.url.href) headers[name] = scheme + own.key;
      else delete headers[name];
    }
    return { route, headers };
  }
}
