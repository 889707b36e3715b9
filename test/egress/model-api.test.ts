import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect as dial, Socket } from "node:net";
import { text } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { withoutSecrets } from "../../src/egress/model-upstream.ts";
import { outlineOf } from "../../src/egress/outline.ts";
import { Sockets } from "../../src/egress/sockets.ts";
import { Share } from "../../src/users/shares.ts";
import { connect, report, script } from "../support/clients/client.ts";
import { scripted, until } from "../support/gateway.ts";
import { startModel } from "../support/servers/model.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const KEY = "the-operators-own-model-key";
const ASK = { model: "stub", stream: true, tools: [{}] };
const env = { URL: "{modelUrl}", KEY: "{modelKey}" };

/** A session on a worker with a model API. The test makes the worker's calls for it. */
async function worker(url, { format = "anthropic", agent = {}, ...config } = {}) {
  const agents = { scripted: scripted({ modelApi: { format, url, key: KEY }, env, ...agent }) };
  const gateway = await sharedGateway({ agents, ...config });
  return { gateway, ...(await session(gateway)) };
}

async function session(gateway, token = gateway.token) {
  const client = await connect(gateway, { token });
  const sessionId = await client.newSession();
  const { env, pid } = await report(client, sessionId);
  /** Not with fetch, which would tidy the path and follow redirects. */
  const open = async ({ path = "/v1/messages", method = "POST", body = ASK, headers = {} } = {}) => {
    const call = request(env.URL, {
      path,
      method,
      agent: false,
      headers: { "x-api-key": env.KEY, ...headers },
    });
    call.end(method === "POST" ? (typeof body === "string" ? body : JSON.stringify(body)) : undefined);
    return (await once(call, "response"))[0];
  };
  const call = async (options) => {
    const response = await open(options);
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  };
  return { client, sessionId, env, pid, open, call };
}

async function upstream(handle) {
  const server = createServer(handle);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

const openCalls = (model) => model.received.filter(({ isOpen }) => isOpen).length;

test("a worker holds a stand-in, and the upstream gets the key in the same header", async () => {
  const model = await startModel();
  const { env, call, gateway } = await worker(`${model.url}/team/?tenant=7`);
  expect(JSON.stringify(env)).not.toContain(KEY);
  const headers = { "anthropic-beta": "new", "x-forwarded-host": "elsewhere.test" };
  expect(await call({ path: "/v1/messages?beta=true", headers })).toMatchObject({ status: 200 });
  await call({ headers: { "x-api-key": "", authorization: `Bearer ${env.KEY}` } });
  expect(model.received).toMatchObject([
    { path: "/team/v1/messages?beta=true&tenant=7", headers: { "x-api-key": KEY, "anthropic-beta": "new" } },
    { headers: { authorization: `Bearer ${KEY}`, host: new URL(model.url).host } },
  ]);
  expect(JSON.stringify(model.received)).not.toMatch(/elsewhere|acp-gateway-/);
  const metrics = await (await gateway.fetch("/metrics")).text();
  expect(metrics).toMatch(/^acp_gateway_model_calls_total\{agent="scripted",outcome="ok"\} [1-9]/m);
});

test("a listener answers only its own worker, and goes with it", async () => {
  const model = await startModel();
  const tokens = ["ann", "bob"].map((name) => ({ name, token: name }));
  const agents = { scripted: scripted({ modelApi: { format: "anthropic", url: model.url, key: KEY }, env }) };
  const gateway = await sharedGateway({ agents, auth: { tokens } });
  const [ann, bob] = [await session(gateway, "ann"), await session(gateway, "bob")];
  for (const key of ["", KEY, bob.env.KEY, `${ann.env.KEY}0`]) {
    expect(await ann.call({ headers: { "x-api-key": key } })).toMatchObject({ status: 401 });
  }
  expect(await ann.call({ path: `${model.url}/v1/messages` })).toMatchObject({ status: 401 });
  expect(model.received).toEqual([]);

  model.answer({ text: ["Half"], hang: true });
  const cut = expect(text(await ann.open())).rejects.toThrow("aborted");
  process.kill(ann.pid, "SIGKILL");
  await cut;
  await until(() => expect(openCalls(model)).toBe(0));
  await expect(ann.call()).rejects.toThrow("ECONNREFUSED");

  expect(await bob.call()).toMatchObject({ status: 200 });
  agents.scripted.modelApi.key = "the-next-key";
  await gateway.reload({ agents, auth: { tokens } });
  await (await session(gateway, "bob")).call();
  expect(model.callers.at(-1).key).toBe("the-next-key");
});

test.each([
  {
    format: "anthropic",
    passed: ["POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models?limit=5"],
    refused: [
      "POST /v1/messages/batches",
      "GET /v1/files",
      "GET /v1/models/..",
      "POST /v1/messages/../files",
    ],
  },
  {
    format: "gemini",
    passed: ["POST /v1beta/models/m-2.5:generateContent", "POST /v1/publishers/google/models/m:countTokens"],
    refused: [
      "POST /v1beta/models/m:batchGenerateContent",
      "GET /v1beta/models/..%2Ffiles",
      "GET /v1beta/files",
    ],
  },
  {
    format: "openai",
    passed: ["POST /responses", "POST /v1/chat/completions", "GET /models/m"],
    refused: ["GET /responses/resp_1", "GET /chat/completions", "DELETE /models/m", "POST //host/responses"],
  },
])("$format passes only what generates, counts or lists", async ({ format, passed, refused }) => {
  const model = await startModel();
  const { call } = await worker(model.url, { format });
  const send = (line) => call({ method: line.split(" ")[0], path: line.split(" ")[1] });
  for (const line of refused) {
    const { status, body } = await send(line);
    expect([status, JSON.parse(body).error.message]).toEqual([404, expect.stringContaining(line)]);
  }
  for (const line of passed) await send(line);
  expect(model.received.map(({ method, path }) => `${method} ${path}`)).toEqual(passed);
});

test("every call that passes says what it cost, and is counted for its session", async () => {
  const model = await startModel();
  const { call, gateway, sessionId } = await worker(model.url, { format: "openai" });
  const path = "/v1/chat/completions";
  expect(await call({ path, body: { ...ASK, background: true } })).toMatchObject({ status: 400 });
  expect(await call({ path, body: "{" })).toMatchObject({ status: 400 });
  expect(await call({ path, headers: { upgrade: "websocket" } })).toMatchObject({ status: 426 });
  model.answer({ text: ["Hi"], tokens: { input: 700, output: 30 }, encoding: "gzip" });
  expect((await call({ path })).body).toContain('"prompt_tokens":700');
  await until(async () => {
    const { rows } = await (await gateway.fetch(`/v2/usage?groupBy=model&sessionId=${sessionId}`)).json();
    expect(rows).toMatchObject([{ model: "stub", requests: 1, inputTokens: 700, outputTokens: 30 }]);
  });
});

test.for(["gzip", "deflate", "br"])(
  "an answer that comes in %s unasked loses the key, and is counted whole or cut",
  async (encoding) => {
    const model = await startModel();
    const { call, open, gateway, sessionId } = await worker(model.url);
    const answer = { text: [`It is ${KEY}.`], tokens: { input: 700, output: 30 }, encoding };
    model.answer(answer, { ...answer, text: ["x".repeat(400)], hang: true });
    const { headers, body } = await call();
    expect(model.received[0].headers["accept-encoding"]).toBe("identity");
    expect(headers["content-encoding"]).toBeUndefined();
    expect(body).toContain("It is [removed].");
    let seen = "";
    for await (const chunk of await open()) {
      seen += chunk;
      if (/x{400}.*\n\n/.test(seen)) break;
    }
    await until(async () => {
      const { rows } = await (await gateway.fetch(`/v2/usage?sessionId=${sessionId}`)).json();
      expect(rows).toMatchObject([{ requests: 2, inputTokens: 1400, outputTokens: 130 }]);
    });
  },
);

test("an answer in an encoding that the gateway cannot read is not passed on", async () => {
  const { url } = await upstream((_, response) =>
    response.writeHead(200, { "content-encoding": "zstd" }).end(KEY),
  );
  const { status, body } = await (await worker(url)).call();
  expect(status).toBe(502);
  expect(body).toContain("an encoding that was not asked for");
});

test("a call that the worker drops before its answer counts its input, and one that fails does not", async () => {
  const { server, url } = await upstream(({ url }, response) => url.endsWith("?reset") && response.destroy());
  const { call, env, gateway, sessionId } = await worker(url);
  expect(await call({ path: "/v1/messages?reset" })).toMatchObject({ status: 502 });
  const dropped = request(`${env.URL}/v1/messages`, { method: "POST", headers: { "x-api-key": env.KEY } });
  dropped.on("error", () => {}).end(JSON.stringify(ASK).padEnd(4000));
  await text((await once(server, "request"))[0]);
  dropped.destroy();
  await until(async () => {
    const { rows } = await (await gateway.fetch(`/v2/usage?sessionId=${sessionId}`)).json();
    expect(rows).toMatchObject([{ requests: 1, inputTokens: 1000, outputTokens: 0 }]);
  });
});

test("a body's outline has the fields that parsing it gives", () => {
  const objects = fc.dictionary(
    fc.stringMatching(/^[a-z"\\:,{}é]*$/),
    fc.jsonValue({ stringUnit: "grapheme" }),
  );
  const property = fc.property(objects, fc.nat(2), (object, indent) => {
    const body = Buffer.from(JSON.stringify(object, null, indent));
    const valueIn = ({ start, end }) => JSON.parse(body.toString("utf8", start, end));
    const found = [...outlineOf(body)].map(([name, span]) => [name, valueIn(span)]);
    expect(found).toEqual(Object.entries(JSON.parse(body)));
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  '{"model":"dear","model":"cheap"}',
  '{"model":"cheap","MOD\\u0045L":"dear"}',
  '{"stream":false,"ſtream":true}',
  '{"a":1 "model":"dear"}',
  `{"a":['"'],"model":"dear","b":['"']}`,
  '{"a":[/*"*/],"model":"dear","b":[/*"*/]}',
  '{"model":"cheap"}{"model":"dear"}',
  '{"model":"cheap",}',
  '[{"model":"dear"}]',
])("%s has no outline, since parsers differ on it", (body) => {
  expect(outlineOf(Buffer.from(body))).toBeUndefined();
});

test("a streamed chat completion is made to report its usage, and no other byte changes", async () => {
  const { url } = await upstream((call, response) => call.pipe(response));
  const { call } = await worker(url, { format: "openai" });
  const start = '{"seed": 9007199254740993, "user": "é", "stream": true';
  for (const options of ["", ',"stream_options":null', ',"stream_options":{"include_usage":"false"}']) {
    const { body } = await call({ path: "/chat/completions", body: `${start}${options}}\n` });
    expect(body).toBe(`${start},"stream_options":{"include_usage":true}}\n`);
  }
});

test("a call to Gemini cannot ask for an answer without its counts", async () => {
  const model = await startModel();
  const { call } = await worker(model.url, { format: "gemini" });
  const path = "/v1beta/models/m:streamGenerateContent";
  for (const query of ["fields=candidates", "alt=sse&%24fields=candidates", "alt=proto"])
    expect(await call({ path: `${path}?${query}` })).toMatchObject({ status: 400 });
  const headers = { "x-goog-fieldmask": "candidates" };
  expect(await call({ path: `${path}?alt=sse`, headers })).toMatchObject({ status: 200 });
  expect(model.received.map(({ headers }) => headers["x-goog-fieldmask"])).toEqual([undefined]);
});

test("an upstream's error keeps its status and retry-after, and loses the key", async () => {
  const model = await startModel();
  const { call } = await worker(model.url);
  for (const encoding of [undefined, "gzip", "deflate", "br"]) {
    model.answer({ error: { status: 429, message: `Slow down, ${KEY}.`, retryAfter: 7 }, encoding });
    const { body, ...head } = await call();
    expect(head).toMatchObject({ status: 429, headers: { "retry-after": "7" } });
    expect(JSON.parse(body).error).toEqual({ type: "rate_limit_error", message: "Slow down, [removed]." });
  }
});

test.each(["a-plain-secret-in-the-query", "an%2Fencoded+secret%3D%3D"])(
  "an upstream's error loses %s of the base URL, and its answers keep every word",
  async (secret) => {
    const { url } = await upstream((request, response) => {
      const decoded = new URL(request.url, url).searchParams.get("code");
      response.writeHead(Number(request.headers["x-status"])).end(`${request.url} ${decoded}`);
    });
    const { call } = await worker(`${url}/?code=${secret}`);
    const bodyOf = async (status) => (await call({ headers: { "x-status": status } })).body;
    expect(await bodyOf(404)).toBe("/v1/messages?code=[removed] [removed]");
    expect(await bodyOf(200)).toContain(secret);
  },
);

test("a key is removed wherever the chunks divide it, and no other byte changes", async () => {
  const parts = fc.array(fc.constantFrom(KEY, KEY.slice(0, 9), "é", "t", "\n"));
  const property = fc.asyncProperty(parts, fc.integer({ min: 1, max: 40 }), async (pieces, size) => {
    const whole = Buffer.from(pieces.join(""));
    const chunks = Array.from({ length: whole.length / size + 1 }, (_, n) =>
      whole.subarray(n * size, (n + 1) * size),
    );
    expect(await text(withoutSecrets(chunks, [KEY]))).toBe(pieces.join("").replaceAll(KEY, "[removed]"));
  });
  await fc.assert(property, { seed: 1 });
});

test("an upstream that redirects, is silent or is down gives an error in the provider's shape", async () => {
  const elsewhere = await startModel();
  const { server, url } = await upstream(({ url }, response) => {
    if (url.endsWith("?moved")) response.writeHead(307, { location: `${elsewhere.url}/v1/messages` }).end();
    if (url.endsWith("?reset")) response.destroy();
  });
  const { call } = await worker(url, { timeouts: { stall: "3s" } });
  const expectError = async (query, status, words) => {
    const answer = await call({ path: `/v1/messages?${query}` });
    const error = { type: "api_error", message: expect.stringContaining(words) };
    expect([answer.status, JSON.parse(answer.body)]).toEqual([status, { type: "error", error }]);
  };
  await expectError("moved", 502, "redirect");
  await expectError("reset", 502, "ECONNRESET");
  await expectError("silent", 504, "sent nothing for 3 s");
  server.close().closeAllConnections();
  await expectError("down", 502, "ECONNREFUSED");
  expect(elsewhere.received).toEqual([]);
});

test("a stream arrives before it ends, and a cut on either side reaches the other", async () => {
  const model = await startModel();
  const { open } = await worker(model.url);
  model.answer({ text: ["Half"], hang: true }, { text: ["Half"], cut: true });
  let seen = "";
  for await (const chunk of await open()) {
    seen += chunk;
    if (seen.includes("Half")) break;
  }
  await until(() => expect(openCalls(model)).toBe(0));
  await expect(text(await open())).rejects.toThrow("aborted");
});

test("a cancel aborts the upstream call of an agent that does not, unless it may be a neighbour's", async () => {
  const model = await startModel();
  const { client, sessionId, open } = await worker(model.url, { agent: { pool: { sessionsPerProcess: 2 } } });
  const neighbour = await client.newSession();
  const turns = [sessionId, neighbour].map((id) =>
    client.prompt(id, script(["say", "!"], ["waitForCancel"])),
  );
  await until(() => expect([sessionId, neighbour].every((id) => client.text(id).endsWith("!"))).toBe(true));
  model.answer({ text: ["Half"], hang: true });
  const cut = expect(text(await open())).rejects.toThrow("aborted");
  await client.acp.cancel({ sessionId: neighbour });
  await turns[1];
  expect(openCalls(model)).toBe(1);
  await client.acp.cancel({ sessionId });
  await until(() => expect(openCalls(model)).toBe(0));
  await cut;
});

test("a call that the budget refuses says so, though its turn is cancelled with it", async () => {
  const model = await startModel();
  const auth = { tokens: [{ name: "thrifty", token: "thrifty", budget: { usd: 1, per: "day" } }] };
  const agents = { scripted: scripted({ modelApi: { format: "anthropic", url: model.url, key: KEY }, env }) };
  const { client, sessionId, call } = await session(await sharedGateway({ agents, auth }), "thrifty");
  const turn = client.prompt(sessionId, script(["say", "!"], ["waitForCancel"]));
  const ended = expect(turn).rejects.toThrow("has no price");
  await until(() => expect(client.text(sessionId)).toMatch(/!$/));
  expect(await call()).toMatchObject({ status: 400, body: expect.stringContaining("has no price") });
  await ended;
});

test("a huge call, and one call too many, are refused", async () => {
  const model = await startModel();
  const { call, open } = await worker(model.url);
  expect(await call({ headers: { "content-length": 2 ** 30 } })).toMatchObject({ status: 413 });
  expect(await call({ body: "[".repeat(1000) })).toMatchObject({ status: 400 });
  model.answer(...Array(64).fill({ text: ["Half"], hang: true }));
  const held = await Promise.all(Array.from({ length: 64 }, () => open()));
  expect(await call()).toMatchObject({ status: 429, body: expect.stringContaining("64 model calls") });
  for (const response of held) response.destroy();
  await until(async () => expect(await call()).toMatchObject({ status: 200 }));
});

test("connections that never show a key make room for the worker's own", async () => {
  const model = await startModel();
  const { call, env } = await worker(model.url);
  const idle = [];
  onTestFinished(() => idle.map((socket) => socket.destroy()));
  while (idle.length < 600) {
    idle.push(dial(new URL(env.URL).port, "127.0.0.1").resume());
    await once(idle.at(-1), "connect");
  }
  expect(await call()).toMatchObject({ status: 200 });
  await until(() => expect(idle.filter((socket) => !socket.destroyed).length).toBeLessThanOrEqual(512));
});

test("a flood of connections on one listener closes none on another", () => {
  const [quiet, flooded] = [new Sockets(new Share()), new Sockets(new Share())];
  onTestFinished(() => [quiet, flooded].map((sockets) => sockets.destroy()));
  const [early, ...flood] = Array.from({ length: 600 }, () => new Socket());
  quiet.add(early);
  for (const socket of flood) flooded.add(socket);
  expect(quiet.claim(early)).toBe(true);
  expect(flood.filter((socket) => !socket.destroyed)).toHaveLength(511);
});

test("a worker may have 256 connections and a user 1,024, whatever other users have", async () => {
  const [ann, bob] = [new Share(), new Share()];
  const workers = [ann, ann, ann, ann, ann, bob].map((share) => new Sockets(share));
  const fill = (sockets) =>
    Array.from({ length: 300 }, () => new Socket()).filter((socket) => {
      sockets.add(socket);
      return sockets.claim(socket);
    });
  const claimed = workers.map(fill);
  expect(claimed.map(({ length }) => length)).toEqual([256, 256, 256, 256, 0, 256]);
  await once(claimed[0][0].destroy(), "close");
  expect(fill(workers[4])).toHaveLength(1);
});
