import { randomUUID } from "node:crypto";

/** One answer of the model. With `hang` it says its text and then never finishes. */
export interface Answer {
  text?: string[];
  tool?: { name: string; args: Record<string, unknown> };
  hang?: boolean;
}

type Event = { type?: string; [field: string]: unknown };

/** For each API: the path that it serves, and an answer as the events of its stream. */
export const APIS: { path: RegExp; stream(answer: Answer): { body: Event[]; end: Event[] } }[] = [
  { path: /:streamGenerateContent$/, stream: gemini },
  { path: /\/v1\/messages$/, stream: anthropic },
  { path: /\/v1\/responses$/, stream: openai },
];

function gemini({ text = [], tool }: Answer) {
  const chunk = (part: object, finishReason?: string) => ({
    candidates: [{ content: { role: "model", parts: [part] }, finishReason }],
  });
  return {
    body: text.map((text) => chunk({ text })),
    end: [chunk(tool ? { functionCall: tool } : { text: "" }, "STOP")],
  };
}

function anthropic({ text = [], tool }: Answer) {
  const usage = { input_tokens: 10, output_tokens: 5 };
  const message = { id: id("msg"), type: "message", role: "assistant", model: "stub", content: [], usage };
  const block = tool
    ? { type: "tool_use", id: id("toolu"), name: tool.name, input: {} }
    : { type: "text", text: "" };
  const deltas = tool
    ? [{ type: "input_json_delta", partial_json: JSON.stringify(tool.args) }]
    : text.map((text) => ({ type: "text_delta", text }));
  return {
    body: [
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block: block },
      ...deltas.map((delta) => ({ type: "content_block_delta", index: 0, delta })),
    ],
    end: [
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: tool ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ],
  };
}

function openai({ text = [], tool }: Answer) {
  const response = { id: id("resp"), usage: { input_tokens: 10, output_tokens: 5, total_tokens: 15 } };
  const message = { type: "message", id: id("msg"), role: "assistant", content: [] };
  const item = tool
    ? { type: "function_call", call_id: id("call"), name: tool.name, arguments: JSON.stringify(tool.args) }
    : { ...message, content: [{ type: "output_text", text: text.join("") }] };
  return {
    body: [
      { type: "response.created", response },
      ...(tool ? [] : [{ type: "response.output_item.added", item: message }]),
      ...text.map((delta) => ({ type: "response.output_text.delta", item_id: message.id, delta })),
    ],
    end: [
      { type: "response.output_item.done", item },
      { type: "response.completed", response },
    ],
  };
}

const id = (prefix: string) => `${prefix}_${randomUUID().replaceAll("-", "")}`;
