import { randomUUID } from "node:crypto";
import { createParser } from "eventsource-parser";
import { expect, onTestFinished, vi } from "vitest";
import { until } from "../gateway.ts";
import { script } from "./client.ts";

/** A client that is initialized and has its stream open. `hello` is added to its `initialize`. */
export async function connectRaw(gateway, { hello = {}, ...options } = {}) {
  const client = new RawClient(gateway, options);
  await client.call("initialize", { protocolVersion: 1, ...hello });
  await client.listen();
  return client;
}

/** For `hello`. */
export const EXTENSIONS = { _meta: { "acp-gateway": { extensions: true } } };

/** Parameters for a prompt to the scripted agent. */
export function promptOf(sessionId, ...steps) {
  return { sessionId, prompt: [{ type: "text", text: script(...steps) }] };
}

/** Waits until each of the user's sessions has had one turn. */
export async function untilTurnsEnd(client) {
  await until(async () => {
    const { sessions } = await client.call("session/list");
    for (const { _meta } of sessions) expect(_meta["acp-gateway"]).toMatchObject({ state: "idle", turns: 1 });
  }, 40_000);
}

/** Speaks /v2/rpc one HTTP request at a time, and does nothing unasked. With `id: null` it sends no id. */
export class RawClient {
  /** All that its streams have carried, and the event id of each. */
  messages = [];
  eventIds = [];
  lastRequestId = 0;

  constructor(gateway, { id = randomUUID(), token, path = "/v2/rpc" } = {}) {
    Object.assign(this, { gateway, id, token, path });
  }

  http({ headers, ...init } = {}) {
    const naming = this.id && { "x-acp-connection-id": this.id };
    return this.gateway.fetch(this.path, { token: this.token, headers: { ...naming, ...headers }, ...init });
  }

  post(message, headers = {}) {
    return this.http({ json: { jsonrpc: "2.0", ...message }, headers });
  }

  /** Gives the result, from the body or the stream, or throws the error. */
  async call(method, params = {}, { id = ++this.lastRequestId, headers } = {}) {
    const response = await this.post({ id, method, params }, headers);
    const { result, error, detail } =
      response.status === 202 ? await this.answerTo(id) : await response.json();
    if (error || detail) throw Object.assign(new Error(error?.message ?? detail), error);
    return result;
  }

  async newSession(params = {}) {
    return (await this.call("session/new", { cwd: "/", mcpServers: [], ...params })).sessionId;
  }

  load(sessionId, params = {}) {
    return this.call("session/load", { sessionId, cwd: "/", mcpServers: [], ...params });
  }

  /** Runs a script, and gives the answer with the `text` that the agent said. */
  async run(sessionId, ...steps) {
    const from = this.messages.length;
    const answer = await this.call("session/prompt", promptOf(sessionId, ...steps));
    return { ...answer, text: this.text(sessionId, from) };
  }

  /** Starts a script without waiting for its end, and gives the request's id. */
  async start(sessionId, ...steps) {
    const id = ++this.lastRequestId;
    await this.post({ id, method: "session/prompt", params: promptOf(sessionId, ...steps) });
    return id;
  }

  /** What the scripted agent knows. */
  async report(sessionId) {
    return JSON.parse((await this.run(sessionId, ["report"])).text);
  }

  cancel(sessionId) {
    return this.post({ method: "session/cancel", params: { sessionId } });
  }

  /**
   * Opens a stream that goes on after the last event received, and gives the response. It is dropped
   * after `limit` events. `ended` then tells how it ended: "cleanly", "dropped" or "broken".
   */
  async listen({ lastEventId = this.eventIds.at(-1), limit = Number.POSITIVE_INFINITY } = {}) {
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const position = lastEventId != null && { "last-event-id": String(lastEventId) };
    const headers = { accept: "text/event-stream", ...position };
    const response = await this.http({ headers, signal: stop.signal });
    if (!response.ok) return response;
    this.drop = () => stop.abort();
    this.ended = this.#read(response, stop, this.messages.length + limit).then(
      () => (stop.signal.aborted ? "dropped" : "cleanly"),
      () => (stop.signal.aborted ? "dropped" : "broken"),
    );
    return response;
  }

  /** The first message that passes the check, once it has come. */
  heard(check) {
    return vi.waitUntil(() => this.messages.find(check), { timeout: 40_000, interval: 5 });
  }

  answerTo(requestId) {
    return this.heard(({ id, method }) => id === requestId && !method);
  }

  /** The first request or notification with this method. */
  received(name) {
    return this.heard(({ method }) => method === name);
  }

  said(text) {
    return this.heard(({ params }) => params?.update?.content?.text === text);
  }

  /** The parameters of each message so far with this method. */
  all(name) {
    return this.messages.filter(({ method }) => method === name).map(({ params }) => params);
  }

  text(sessionId, from = 0, kind = "agent_message_chunk") {
    return this.messages
      .slice(from)
      .filter(({ params }) => params?.sessionId === sessionId && params.update?.sessionUpdate === kind)
      .map(({ params }) => params.update.content.text)
      .join("");
  }

  async #read(response, stop, last) {
    const parser = createParser({
      onEvent: ({ event, id, data }) => {
        if (event !== "message" || stop.signal.aborted) return;
        this.eventIds.push(Number(id));
        if (this.messages.push(JSON.parse(data)) >= last) stop.abort();
      },
    });
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) parser.feed(text);
  }
}
