import { fieldsOf, itemsOf, type Params, stringOf } from "../rpc/message.ts";

/** What one event of a streamed answer, or the whole of one that is not streamed, says about its call. */
export interface Reading {
  /** The provider's own fields. Each is a running total, so a later one replaces an earlier one. */
  usage?: unknown;
  /** Whether `usage` now covers the whole call. */
  isFinal: boolean;
  /** What the model wrote in this piece, for estimating a call whose final usage never comes. */
  output?: unknown;
  model?: unknown;
  /** OpenAI's faster and slower tiers have prices of their own. */
  serviceTier?: unknown;
}

export interface Format {
  /** The names under which @pydantic/genai-prices knows this format's usage fields. */
  provider: string;
  flavor: string;
  /** Undefined for a message of another format. */
  read(message: Params): Reading | undefined;
}

/** The stream's first event has the input's counts, and `message_delta` near its end has the output's. */
const anthropic: Format = {
  provider: "anthropic",
  flavor: "default",
  read({ type, message, delta, usage, model }) {
    if (type === "message") return { usage: withCompactions(usage), model, isFinal: true };
    if (type === "message_delta") return { usage: withCompactions(usage), isFinal: Boolean(usage) };
    if (type === "content_block_delta") {
      const { text, thinking, partial_json } = fieldsOf(delta);
      return { output: text ?? thinking ?? partial_json, isFinal: false };
    }
    if (type !== "message_start") return undefined;
    return { usage: fieldsOf(message).usage, model: fieldsOf(message).model, isFinal: false };
  },
};

/** Any chunk may have counts, and those that come with a `finishReason` are whole. */
const google: Format = {
  provider: "google",
  flavor: "default",
  read({ candidates, usageMetadata, modelVersion, promptFeedback }) {
    if (!candidates && !usageMetadata) return undefined;
    const { content, finishReason } = itemsOf(candidates)[0] ?? {};
    const { text, functionCall } = itemsOf(fieldsOf(content).parts)[0] ?? {};
    const isFinal = Boolean(finishReason ?? fieldsOf(promptFeedback).blockReason);
    return { usage: usageMetadata, model: modelVersion, output: text ?? functionCall, isFinal };
  },
};

/** Only the last event has counts, whether the response is completed, incomplete or failed. */
const openaiResponses: Format = {
  provider: "openai",
  flavor: "responses",
  read(message) {
    const type = stringOf(message.type);
    const isEvent = type.startsWith("response.");
    if (!isEvent && !stringOf(message.object).startsWith("response")) return undefined;
    const { usage, model, service_tier, output } = isEvent ? fieldsOf(message.response) : message;
    const isFinal = Boolean(usage) && !/\.(created|queued|in_progress)$/.test(type);
    return { usage, model, serviceTier: service_tier, output: isEvent ? message.delta : output, isFinal };
  },
};

/** A stream has counts in its last chunk, and only if the request set `stream_options.include_usage`. */
const openaiChat: Format = {
  provider: "openai",
  flavor: "chat",
  read({ choices, usage, model, service_tier }) {
    if (!Array.isArray(choices)) return undefined;
    const written = itemsOf(choices).flatMap(({ delta, message }) => {
      const { content, reasoning_content, tool_calls } = fieldsOf(delta ?? message);
      return [
        content,
        reasoning_content,
        ...itemsOf(tool_calls).map((call) => fieldsOf(call.function).arguments),
      ];
    });
    const output = written.map((part) => stringOf(part ?? "")).join("");
    return { usage, model, serviceTier: service_tier, output, isFinal: Boolean(usage) };
  },
};

export const USAGE_FORMATS = [anthropic, google, openaiResponses, openaiChat];

/** Anthropic bills for summarizing a long conversation, and leaves that out of the totals. */
function withCompactions(usage: unknown): Params {
  const totals = { ...fieldsOf(usage) };
  for (const step of itemsOf(totals.iterations).filter(({ type }) => type === "compaction")) {
    for (const [name, count] of Object.entries(step)) {
      const total = totals[name];
      if (typeof count === "number" && typeof total === "number") totals[name] = total + count;
    }
  }
  return totals;
}
