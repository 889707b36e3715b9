import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { PassThrough } from "node:stream";
import { text } from "node:stream/consumers";
import { constants, createBrotliCompress, createDeflate, createGzip } from "node:zlib";
import { onTestFinished } from "vitest";
import { APIS, type Content, eventText, type Tokens, tokensOf } from "./model-apis.ts";
import { portAt } from "./site.ts";

export type ModelStub = Awaited<ReturnType<typeof startModel>>;

/** One answer of the model. */
export interface Answer extends Content {
  /** It streams its text, and then never finishes. */
  hang?: boolean;
  /** It streams its text, and then drops the connection. */
  cut?: boolean;
  /** It fails in the provider's own shape. `retryAfter` is in seconds. */
  error?: { status: number; message?: string; retryAfter?: number };
  /** It is compressed like this, whatever the request accepts. */
  encoding?: keyof typeof ENCODERS;
}

const ENCODERS = {
  gzip: () => createGzip({ flush: constants.Z_SYNC_FLUSH }),
  deflate: () => createDeflate({ flush: constants.Z_SYNC_FLUSH }),
  br: () => createBrotliCompress({ flush: constants.BROTLI_OPERATION_FLUSH }),
};

/** Stands in for the Gemini, Anthropic and OpenAI APIs, on loopback or `host`, until the test ends. */
export async function startModel(host = "127.0.0.1") {
  const script: Answer[] = [];
  const requests: string[] = [];
  const callers: { path: string; key: string }[] = [];
  const received: { method: string; path: string; headers: IncomingHttpHeaders; isOpen: boolean }[] = [];
  const served: (Tokens & { model: string; isWhole: boolean })[] = [];

  const server = createServer(async (request, response) => {
    const { method = "", url = "", headers } = request;
    const record = { method, path: url, headers, isOpen: true };
    received.push(record);
    response.on("close", () => Object.assign(record, { isOpen: false }));
    const body = await text(request).catch(() => "");
    if (url === "/token") return sendJson(response, 200, GRANT);
    if (url.endsWith("/alpha/search")) return sendJson(response, 200, { output: "Nothing was found." });
    const api = APIS.find(({ path }) => path.test(url.split("?")[0] ?? ""));
    if (!api || !body) return void response.writeHead(404).end();
    const asked = JSON.parse(body);
    // Agents also ask for titles and for the user's likely next prompt, which must not use up the script.
    const hasTools =
      asked.tools?.length > 0 || (asked.input?.[0]?.type === "additional_tools" && !asked.text?.format);
    const isTurn = hasTools && !body.includes("[SUGGESTION MODE");
    if (isTurn) {
      const { authorization, "x-api-key": apiKey, "x-goog-api-key": googleKey } = headers;
      requests.push(body);
      callers.push({ path: url, key: String(googleKey ?? apiKey ?? authorization) });
    }
    const model = asked.model ?? /\/models\/(.+):/.exec(url)?.[1];
    const answer = { model, ...((isTurn && script.shift()) || { text: ["Done."] }) };
    if (answer.error) {
      const { status, message = "The stub refuses.", retryAfter } = answer.error;
      if (retryAfter !== undefined) response.setHeader("retry-after", retryAfter);
      return sendJson(response, status, api.error(status, message), answer);
    }
    const forms = api.stream(answer, asked);
    const isWhole = !answer.hang && !answer.cut;
    served.push({ ...tokensOf(answer), model: answer.model, isWhole });
    if (!asked.stream && !url.includes(":stream")) return sendJson(response, 200, forms.whole, answer);
    const out = begin(response, 200, "text/event-stream", answer);
    for (const event of isWhole ? [...forms.body, ...forms.end] : forms.body) out.write(eventText(event));
    if (isWhole) out.end();
    else if (answer.cut) out.write("", () => setImmediate(() => response.socket?.end()));
  });
  await once(server.listen(await portAt(host), host), "listening");
  onTestFinished(() => void server.close().closeAllConnections());

  return {
    url: `http://${host}:${(server.address() as AddressInfo).port}`,
    /** The body of each request that was part of a turn, which is one that offers tools. History is in it. */
    requests,
    /** For each of those, its path and the key or `Authorization` that it carried. */
    callers,
    /** Every request, whatever its path. */
    received,
    /** What each answer that was not an error cost, whether or not it was part of a turn. */
    served,
    /** Queues answers, one for each request of a turn. Past the last, the model says "Done." */
    answer: (...answers: Answer[]) => void script.push(...answers),
  };
}

function begin(response: ServerResponse, status: number, type: string, { encoding }: Answer) {
  response.writeHead(status, { "content-type": type, ...(encoding && { "content-encoding": encoding }) });
  response.flushHeaders();
  const out = encoding ? ENCODERS[encoding]() : new PassThrough();
  out.pipe(response);
  return out;
}

function sendJson(response: ServerResponse, status: number, body: object, answer: Answer = {}): void {
  begin(response, status, "application/json", answer).end(JSON.stringify(body));
}

/** What the stub's OAuth endpoint, /token, gives to anyone. */
export const ACCESS_TOKEN = "stub-access-token";
const GRANT = { access_token: ACCESS_TOKEN, token_type: "Bearer", expires_in: 3600 };
