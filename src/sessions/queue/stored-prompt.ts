import type { QueuedPrompt } from "../../../client/sessions.ts";
import { ignore } from "../../async/waiting.ts";
import { Refusal } from "../../rpc/errors.ts";
import { gatewayMetaOf, type Params, type RequestId, stringOf, withGatewayMeta } from "../../rpc/message.ts";
import type { NewPrompt, PromptRow } from "../../store/tables/prompts.ts";
import type { User } from "../../users/user.ts";
import { type ClientRequest, originOf } from "../client.ts";
import { hidesUser, type Prompt } from "../turns/turn.ts";

const PREVIEW_LENGTH = 2000;

/** A prompt, and the request that it came in. */
export interface Sent {
  request: ClientRequest;
  params: Prompt;
}

/** What another process needs to start the prompt's turn. It has none of the client's own `_meta`, which may hold secrets. */
interface PromptRecord {
  params: Prompt;
  capabilities: Params;
}

export function rowOf({ request, params }: Sent): NewPrompt {
  const { promptId, hidden, whenBusy } = gatewayMetaOf(params);
  const shown = hidesUser(hidden) ? [] : params.prompt;
  const text = shown.map(({ text, uri, type }) =>
    typeof text === "string" ? text : `[${stringOf(uri ?? type)}]`,
  );
  const preview: QueuedPrompt = {
    promptId: String(promptId),
    text: text.join("\n").slice(0, PREVIEW_LENGTH),
    queuedAt: Date.now(),
  };
  return {
    id: idOf(promptId),
    origin: originOf(request.client, request.id),
    // A turn is hidden whole or not at all.
    steers: Number(whenBusy === "steer" && !hidden),
    isDriven: Number(request.client.driver !== undefined),
    preview: JSON.stringify(preview),
  };
}

export function idOf(promptId: unknown): string {
  return JSON.stringify(promptId);
}

export function recordOf({ request: { client }, params }: Sent): string {
  const { sessionId, prompt } = params;
  const record: PromptRecord = {
    params: withGatewayMeta({ sessionId, prompt }, gatewayMetaOf(params)) as Prompt,
    capabilities: client.capabilities,
  };
  return JSON.stringify(record);
}

/**
 * The prompt as if its client had sent it to this process, and left. The client keeps its `uid`, so it is asked the
 * turn's questions if it comes back.
 */
export function sentFrom(row: PromptRow, record: string, user: User): Sent {
  const { params, capabilities }: PromptRecord = JSON.parse(record);
  const [uid, id]: [string, RequestId] = JSON.parse(row.origin);
  const client = {
    uid,
    user,
    capabilities,
    initializeParams: { clientCapabilities: capabilities },
    awaySince: Number.NEGATIVE_INFINITY,
    notice: ignore,
    notify: ignore,
    request: () =>
      Promise.reject(new Refusal("client_unavailable", "The client has left. Go on without it.")),
  };
  return { request: { client, id, signal: new AbortController().signal }, params };
}
