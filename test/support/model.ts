import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { type Answer, APIS } from "./model-apis.ts";

export type ModelStub = Awaited<ReturnType<typeof startModel>>;

/** Stands in for the Gemini, Anthropic and OpenAI APIs, on loopback, until the test ends. */
export async function startModel() {
  const script: Answer[] = [];
  const requests: string[] = [];

  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => "");
    const api = APIS.find(({ path }) => path.test(request.url?.split("?")[0] ?? ""));
    if (!api || !body) return void response.writeHead(404).end();
    const isTurn = isPartOfTurn(body);
    if (isTurn) requests.push(body);
    const answer = (isTurn && script.shift()) || { text: ["Done."] };
    const stream = api.stream(answer);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of answer.hang ? stream.body : [...stream.body, ...stream.end]) {
      response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    }
    if (!answer.hang) response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** The body of each request that was part of a turn. Tool results and history are in it. */
    requests,
    /** Queues answers, one for each request. Past the last, the model says "Done." */
    answer: (...answers: Answer[]) => void script.push(...answers),
  };
}

// Agents also ask for titles and for the user's likely next prompt, which must not use up the script.
function isPartOfTurn(body: string): boolean {
  return JSON.parse(body).tools?.length > 0 && !body.includes("[SUGGESTION MODE");
}
