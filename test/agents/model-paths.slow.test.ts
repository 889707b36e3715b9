import { once } from "node:events";
import { createServer, request as send } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { connect, refusal } from "../support/clients/client.ts";
import { serve } from "../support/gateway.ts";
import { MODEL_KEY, moreAgents, realAgents } from "../support/programs.ts";
import { startModel } from "../support/servers/model.ts";
import { eventText } from "../support/servers/model-apis.ts";

/** The stub, behind a provider that has a search and any prefix to its paths. `first` is its first answer's output. */
async function startProvider(first) {
  const model = await startModel();
  const [calls, bodies] = [[], []];
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    if (method !== "POST") return void response.writeHead(404).end();
    const body = await text(request);
    calls.push(`${url} ${headers["api-key"] ?? headers.authorization}`);
    bodies.push(body);
    if (url.endsWith("/alpha/search")) return void response.end('{"output": "Found a PELICAN."}');
    if (first && !body.includes(first.call_id) && !body.includes("json_schema")) {
      const events = [
        { type: "response.output_item.done", item: first },
        { type: "response.completed", response: { id: "one" } },
      ];
      return void response
        .writeHead(200, { "content-type": "text/event-stream" })
        .end(events.map(eventText).join(""));
    }
    send(model.url + url.replace(/^.*(?=\/chat\/|\/responses)/, "/v1"), { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    ).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { calls, bodies, url: `http://127.0.0.1:${server.address().port}` };
}

async function promptFor(agent, env = {}) {
  const agents = { it: { ...agent, env: { ...agent.env, ...env } } };
  const tokens = ["owner", "stranger"].map((name) => ({ name, token: `token-of-the-${name}` }));
  const gateway = await serve({ agents, sandbox: "auto", policy: { network: "deny" }, auth: { tokens } });
  const client = await connect(gateway, { token: tokens[0].token });
  const sessionId = await client.newSession();
  return (words) => client.prompt(sessionId, words);
}

test("the web search of Codex's default model reaches the provider", async () => {
  const input = 'text(await tools.web__run({ search_query: [{ q: "birds" }] }))';
  const { calls, bodies, url } = await startProvider({
    type: "custom_tool_call",
    call_id: "the-search",
    name: "exec",
    input,
  });
  const settings = { openai_base_url: `${url}/v1`, features: { plugins: false, apps: false } };
  const prompt = await promptFor({
    ...realAgents({ url }).codex,
    home: { files: { ".codex/config.toml": settings } },
  });
  await prompt("Look it up");
  expect(calls).toContain(`/v1/alpha/search Bearer ${MODEL_KEY}`);
  expect(bodies.join()).toContain("PELICAN");
});

test.each([
  ["", "/openai/v1/chat/completions"],
  ["2024-10-21", "/openai/deployments/stub/chat/completions?api-version=2024-10-21"],
])(
  "Copilot reaches Azure with the API version %j, and its call is counted",
  async (version, path) => {
    const { calls, url } = await startProvider();
    const azure = { COPILOT_PROVIDER_TYPE: "azure", COPILOT_PROVIDER_BASE_URL: url };
    const copilot = moreAgents({ url }).copilot;
    const prompt = await promptFor(copilot, {
      ...azure,
      ...(version && { COPILOT_PROVIDER_AZURE_API_VERSION: version }),
    });
    const { text: reply, _meta } = await prompt("Hello");
    expect(reply).toBe("Done.");
    expect(calls).toContain(`${path.replace("stub", copilot.env.COPILOT_MODEL)} ${MODEL_KEY}`);
    expect(_meta["acp-gateway"].usage.outputTokens).toBeGreaterThan(0);
  },
  120_000,
);

test("a turn whose call the proxy refuses is an error, though Copilot ends it as usual", async () => {
  const { calls, url } = await startProvider();
  const prompt = await promptFor(moreAgents({ url }).copilot, {
    COPILOT_PROVIDER_TYPE: "azure",
    COPILOT_PROVIDER_AZURE_API_VERSION: "2024-10-21",
    COPILOT_PROVIDER_WIRE_MODEL: "no such/deployment",
  });
  await expect(prompt("Hello")).rejects.toMatchObject({
    ...refusal("model_failed"),
    message: expect.stringContaining("not POST /openai/deployments/"),
  });
  expect(calls).toEqual([]);
}, 120_000);

test("Qwen Code marks what to cache, as it would with no gateway between it and its provider", async () => {
  const model = await startModel();
  const prompt = await promptFor(moreAgents(model).qwen, { DASHSCOPE_PROXY_BASE_URL: `${model.url}/v1` });
  await prompt("Hello");
  expect(model.requests.at(-1)).toContain('"cache_control"');
}, 120_000);
