import { connect, report } from "./clients/client.ts";
import { scripted } from "./gateway.ts";

/** A request, and an answer to it that costs $0.36 and a little. */
export const DEAR = { model: "claude-opus-5-5", max_tokens: 18_000, stream: true, tools: [{}] };
export const DEAR_ANSWER = { text: ["Done."], tokens: { input: 10, output: 18_000 } };

/** An agent whose model calls the test makes for it. */
export function callingAgent({ url }, format = "anthropic") {
  const modelApi = { format, url, key: "the-operators-own-model-key" };
  return scripted({ modelApi, env: { URL: "{modelUrl}", KEY: "{modelKey}" } });
}

/** Opens a session, and gives a function that calls the model as its worker would. */
export async function callsOf(gateway, token) {
  const client = await connect(gateway, { token });
  const { env } = await report(client, await client.newSession());
  return (body, { path = "/v1/messages", signal = undefined } = {}) =>
    fetch(env.URL + path, {
      method: "POST",
      headers: { "x-api-key": env.KEY },
      body: JSON.stringify(body),
      signal,
    });
}

/** Once the whole answer has come. */
export async function statusOf(response) {
  await response.text();
  return response.status;
}
