import {
  type Attributes,
  type Context,
  defaultTextMapGetter,
  defaultTextMapSetter,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import { FORMATS } from "../egress/model-formats.ts";
import type { ModelCallReport } from "../egress/model-proxy.ts";
import { type Outcome, reasonOf } from "../rpc/errors.ts";
import { fieldsOf, type Params, stringOf } from "../rpc/message.ts";
import type { Spans } from "../sessions/context.ts";
import { currentValue } from "../sessions/settings.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { Tokens } from "../usage/tally.ts";

/** All users' spans wait in one queue, which a single turn must not fill. */
const MAX_CHILDREN = 1000;
const IDENTIFIER = /^[\w.:/@-]{1,128}$/;

const propagator = new W3CTraceContextPropagator();

/** A turn's span and its children, named as OpenTelemetry's GenAI conventions say. */
export class TurnSpans implements Spans {
  private readonly span: Span;
  private readonly context: Context;
  private readonly workerWait?: Span;
  private readonly common: Attributes;
  /** By the id of the call. One that has ended stays, so that a late update does not start it again. */
  private readonly tools = new Map<string, { span: Span; name?: string }>();
  private readonly waits: Span[] = [];
  private children = 0;
  private readonly startedAt = Date.now();
  private endedAt = Number.POSITIVE_INFINITY;

  constructor(
    private readonly tracer: Tracer,
    { id, owner, agent, details }: SessionRecord,
    { traceparent, tracestate }: Params,
  ) {
    const carrier = { traceparent: stringOf(traceparent), tracestate: stringOf(tracestate) };
    const caller = propagator.extract(ROOT_CONTEXT, carrier, defaultTextMapGetter);
    this.common = { "gen_ai.agent.name": agent, "gen_ai.conversation.id": id, "user.id": owner };
    const attributes = {
      ...this.common,
      "gen_ai.operation.name": "invoke_agent",
      "gen_ai.provider.name": agent,
      "gen_ai.request.model": identifier(currentValue(details.settings, "model")),
    };
    this.span = tracer.startSpan(`invoke_agent ${agent}`, { kind: SpanKind.CLIENT, attributes }, caller);
    this.context = trace.setSpan(caller, this.span);
    this.workerWait = this.startWait("wait_for_worker");
  }

  handOver(prompt: Params): Params {
    endOnce(this.workerWait);
    const { tracestate: _callers, ..._meta } = fieldsOf(prompt._meta);
    propagator.inject(this.context, _meta, defaultTextMapSetter);
    return { ...prompt, _meta };
  }

  waitForPerson({ toolCall }: Params, answer: Promise<unknown>): void {
    const call = fieldsOf(toolCall);
    // Some agents tell of a call only by asking about it.
    if (toolCall) this.noteToolCall(call);
    const attributes = { "gen_ai.tool.call.id": identifier(call.toolCallId) };
    const span = this.startWait("wait_for_person", attributes);
    const end = () => endOnce(span);
    answer.then(end, end);
  }

  noteToolCall({ toolCallId, name, kind, status }: Params): void {
    const tool = this.tools.get(stringOf(toolCallId).slice(0, 256)) ?? this.startTool(toolCallId);
    if (!tool?.span.isRecording()) return;
    // Never its title, which holds the command or the path.
    tool.name = identifier(name) ?? tool.name ?? identifier(kind);
    if (tool.name)
      tool.span.updateName(`execute_tool ${tool.name}`).setAttribute("gen_ai.tool.name", tool.name);
    if (status === "failed") markFailed(tool.span, "tool_failed");
    if (status === "failed" || status === "completed") tool.span.end();
  }

  ranAt(time: number): boolean {
    return time >= this.startedAt && time <= this.endedAt;
  }

  /** Takes a call that has ended. */
  async noteModelCall(call: ModelCallReport): Promise<void> {
    const { startedAt, outcome, status } = call;
    const { provider, operation } = FORMATS[call.format].span;
    if (this.span.isRecording()) this.span.setAttribute("gen_ai.provider.name", provider);
    const model = identifier(call.model);
    const attributes = {
      "gen_ai.operation.name": operation,
      "gen_ai.provider.name": provider,
      "gen_ai.request.model": model,
      "server.address": call.host.replace(/:\d+$/, ""),
      "http.response.status_code": status,
      ...usageAttributes(await call.usage),
    };
    const options = { kind: SpanKind.CLIENT, startTime: new Date(startedAt), attributes };
    const span = this.startChild(model ? `${operation} ${model}` : operation, options);
    if (span && outcome !== "ok") markFailed(span, outcome === "error" ? String(status) : outcome);
    span?.end(new Date(startedAt + call.durationMs));
  }

  end({ result, error }: Outcome, tokens?: Tokens): void {
    this.endedAt = Date.now();
    for (const span of this.waits.splice(0)) endOnce(span);
    for (const { span } of this.tools.values()) endOnce(span);
    this.tools.clear();
    const stopReason = identifier(fieldsOf(result).stopReason) ?? "unknown";
    if (error) markFailed(this.span, reasonOf(error));
    else this.span.setAttribute("gen_ai.response.finish_reasons", [stopReason]);
    this.span.setAttributes(usageAttributes(tokens)).end();
  }

  private startWait(name: string, attributes?: Attributes): Span | undefined {
    const span = this.startChild(name, { attributes });
    if (span) this.waits.push(span);
    return span;
  }

  private startTool(id: unknown) {
    const attributes = {
      "gen_ai.operation.name": "execute_tool",
      "gen_ai.tool.name": "other",
      "gen_ai.tool.call.id": identifier(id),
    };
    const span = this.startChild("execute_tool other", { attributes });
    const key = stringOf(id).slice(0, 256);
    if (span) this.tools.set(key, { span });
    return this.tools.get(key);
  }

  private startChild(name: string, options: SpanOptions): Span | undefined {
    if (this.children++ >= MAX_CHILDREN) return undefined;
    const attributes = { ...this.common, ...options.attributes };
    return this.tracer.startSpan(name, { ...options, attributes }, this.context);
  }
}

function endOnce(span: Span | undefined): void {
  if (span?.isRecording()) span.end();
}

/** A name or an id that an agent chose. Whatever else stands in its place may be content, and is left out. */
function identifier(value: unknown): string | undefined {
  return typeof value === "string" && IDENTIFIER.test(value) ? value : undefined;
}

function usageAttributes(usage?: Tokens): Attributes {
  return {
    "gen_ai.usage.input_tokens": usage?.inputTokens,
    "gen_ai.usage.output_tokens": usage?.outputTokens,
    "gen_ai.usage.cache_read.input_tokens": usage?.cachedTokens,
    "gen_ai.usage.cache_write.input_tokens": usage?.cacheWriteTokens,
    "gen_ai.usage.reasoning.output_tokens": usage?.reasoningTokens,
  };
}

/** With no message, since that of an error may quote anything. */
function markFailed(span: Span, type: unknown): void {
  span.setAttribute("error.type", identifier(type) ?? "_OTHER").setStatus({ code: SpanStatusCode.ERROR });
}
