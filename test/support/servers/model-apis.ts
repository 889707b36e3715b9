import { randomUUID } from "node:crypto";

/** `input` includes `cached` and `cacheWrite`, and `output` includes `reasoning`. Each API splits them its own way. */
export interface Tokens {
  input: number;
  cached: number;
  /** Only Anthropic's API tells these apart. */
  cacheWrite: number;
  output: number;
  reasoning: number;
}

/** What the model says in one answer. */
export interface Content {
  text?: string[];
  tool?: { name: string; namespace?: string; args: Record<string, unknown> };
  /** Default: 10 in and 5 out. */
  tokens?: Partial<Tokens>;
  /** The model that the answer names. Default: the one that was asked for. */
  model?: string;
}

type Event = { type?: string; [field: string]: unknown };

/** An answer as the events of a stream, `body` and then `end`, and as one object. */
interface Forms {
  body: Event[];
  end: (Event | "[DONE]")[];
  whole: object;
}

interface Api {
  path: RegExp;
  stream(content: Content, request?: { stream_options?: { include_usage?: boolean } }): Forms;
  error(status: number, message: string): object;
}

const openaiError = (status: number, message: string) => ({
  error: { message, type: status < 500 ? "invalid_request_error" : "server_error", param: null, code: null },
});
const GOOGLE_ERRORS: Record<number, string> = { 400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED" };
const ANTHROPIC_ERRORS: Record<number, string> = {
  400: "invalid_request_error",
  401: "authentication_error",
  429: "rate_limit_error",
  529: "overloaded_error",
};

export const APIS: Api[] = [
  {
    path: /:(streamG|g)enerateContent$/,
    stream: gemini,
    error: (code, message) => ({ error: { code, message, status: GOOGLE_ERRORS[code] ?? "INTERNAL" } }),
  },
  {
    path: /\/v1\/messages$/,
    stream: anthropic,
    error: (status, message) => ({
      type: "error",
      error: { type: ANTHROPIC_ERRORS[status] ?? "api_error", message },
    }),
  },
  { path: /\/v1\/responses$/, stream: responses, error: openaiError },
  { path: /\/v1\/chat\/completions$/, stream: chatCompletions, error: openaiError },
];

export function tokensOf({ tokens }: Content): Tokens {
  return { input: 10, cached: 0, cacheWrite: 0, output: 5, reasoning: 0, ...tokens };
}

/** Every chunk has the prompt's count, and the last has all. Thoughts are counted beside the candidates. */
function gemini(content: Content): Forms {
  const { text = [], tool, model = "stub" } = content;
  const { input, cached, output, reasoning } = tokensOf(content);
  const early = { promptTokenCount: input, totalTokenCount: input };
  const last = {
    promptTokenCount: input,
    candidatesTokenCount: output - reasoning,
    totalTokenCount: input + output,
    ...(cached > 0 && { cachedContentTokenCount: cached }),
    ...(reasoning > 0 && { thoughtsTokenCount: reasoning }),
  };
  const chunk = (part: object, finishReason?: string) => ({
    candidates: [{ content: { role: "model", parts: [part] }, finishReason }],
    usageMetadata: finishReason ? last : early,
    modelVersion: model,
  });
  return {
    body: text.map((text) => chunk({ text })),
    end: [chunk(tool ? { functionCall: tool } : { text: "" }, "STOP")],
    whole: chunk(tool ? { functionCall: tool } : { text: text.join("") }, "STOP"),
  };
}

/** `input_tokens` leaves out what the cache read or wrote. The counts of `message_delta` are totals so far. */
function anthropic(content: Content): Forms {
  const { text = [], tool, model = "stub" } = content;
  const { input, cached, cacheWrite, output, reasoning } = tokensOf(content);
  const prompt = {
    input_tokens: input - cached - cacheWrite,
    cache_creation_input_tokens: cacheWrite,
    cache_read_input_tokens: cached,
  };
  const usage = { ...prompt, output_tokens: output, output_tokens_details: { thinking_tokens: reasoning } };
  const message = { id: id("msg"), type: "message", role: "assistant", model, content: [] };
  const block = tool
    ? { type: "tool_use", id: id("toolu"), name: tool.name, input: {} }
    : { type: "text", text: "" };
  const deltas = tool
    ? [{ type: "input_json_delta", partial_json: JSON.stringify(tool.args) }]
    : text.map((text) => ({ type: "text_delta", text }));
  const stop_reason = tool ? "tool_use" : "end_turn";
  const wholeBlock = { ...block, ...(tool ? { input: tool.args } : { text: text.join("") }) };
  return {
    body: [
      { type: "message_start", message: { ...message, usage: { ...prompt, output_tokens: 1 } } },
      { type: "content_block_start", index: 0, content_block: block },
      ...deltas.map((delta) => ({ type: "content_block_delta", index: 0, delta })),
    ],
    end: [
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason }, usage },
      { type: "message_stop" },
    ],
    whole: { ...message, content: [wholeBlock], stop_reason, usage },
  };
}

/** Only the last event has counts. */
function responses(content: Content): Forms {
  const { text = [], tool, model = "stub" } = content;
  const { input, cached, output, reasoning } = tokensOf(content);
  const usage = {
    input_tokens: input,
    input_tokens_details: { cached_tokens: cached },
    output_tokens: output,
    output_tokens_details: { reasoning_tokens: reasoning },
    total_tokens: input + output,
  };
  const message = { type: "message", id: id("msg"), role: "assistant", content: [] };
  const item = tool
    ? {
        type: "function_call",
        call_id: id("call"),
        name: tool.name,
        namespace: tool.namespace,
        arguments: JSON.stringify(tool.args),
      }
    : { ...message, content: [{ type: "output_text", text: text.join("") }] };
  const begun = { id: id("resp"), object: "response", model, status: "in_progress", output: [], usage: null };
  const whole = { ...begun, status: "completed", output: [item], usage };
  return {
    body: [
      { type: "response.created", response: begun },
      ...(tool ? [] : [{ type: "response.output_item.added", output_index: 0, item: message }]),
      ...text.map((delta) => ({
        type: "response.output_text.delta",
        item_id: message.id,
        output_index: 0,
        delta,
      })),
    ],
    end: [
      { type: "response.output_item.done", output_index: 0, item },
      { type: "response.completed", response: whole },
    ],
    whole,
  };
}

/** A stream has counts only if the request asks for them, in a last chunk with no choices. */
function chatCompletions(content: Content, request: Parameters<Api["stream"]>[1] = {}): Forms {
  const { text = [], tool, model = "stub" } = content;
  const { input, cached, output, reasoning } = tokensOf(content);
  const usage = {
    prompt_tokens: input,
    prompt_tokens_details: { cached_tokens: cached },
    completion_tokens: output,
    completion_tokens_details: { reasoning_tokens: reasoning },
    total_tokens: input + output,
  };
  const common = { id: id("chatcmpl"), object: "chat.completion.chunk", created: 0, model };
  const chunk = (delta: object, finish_reason: string | null = null) => ({
    ...common,
    choices: [{ index: 0, delta: { role: "assistant", ...delta }, finish_reason }],
  });
  const call = tool && { name: tool.name, arguments: JSON.stringify(tool.args) };
  const tool_calls = call && [{ index: 0, id: id("call"), type: "function", function: call }];
  const finish_reason = tool ? "tool_calls" : "stop";
  const message = { role: "assistant", content: text.join(""), tool_calls };
  return {
    body: [...text.map((content) => chunk({ content })), ...(tool ? [chunk({ tool_calls })] : [])],
    end: [
      chunk({}, finish_reason),
      ...(request.stream_options?.include_usage ? [{ ...common, choices: [], usage }] : []),
      "[DONE]",
    ],
    whole: { ...common, object: "chat.completion", choices: [{ index: 0, message, finish_reason }], usage },
  };
}

/** One event, as a server-sent stream has it. */
export function eventText(event: Event | "[DONE]"): string {
  if (event === "[DONE]") return "data: [DONE]\n\n";
  return `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
}

const id = (prefix: string) => `${prefix}_${randomUUID().replaceAll("-", "")}`;
