import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/** An OTLP/HTTP receiver on loopback, until the test ends. Give the gateway its `env`. */
export async function otlpReceiver() {
  const requests = [];
  const spans = [];
  const server = createServer(async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    if (!body) return;
    const type = request.headers["content-type"];
    requests.push({ path: request.url, headers: request.headers, body });
    const { resourceSpans } = type === "application/json" ? JSON.parse(body) : decode(body, "request");
    for (const { resource, scopeSpans } of resourceSpans) {
      for (const span of scopeSpans.flatMap((scope) => scope.spans))
        spans.push({ ...span, attributes: attributesOf(span), resource: attributesOf(resource) });
    }
    response.writeHead(200, { "content-type": type }).end(type === "application/json" ? "{}" : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  return { url, requests, spans, env: { OTEL_EXPORTER_OTLP_ENDPOINT: url, OTEL_BSP_SCHEDULE_DELAY: "20" } };
}

function attributesOf({ attributes = [] }) {
  const plain = ({ arrayValue, ...value }) => arrayValue?.values.map(plain) ?? Object.values(value)[0];
  return Object.fromEntries(attributes.map(({ key, value }) => [key, plain(value)]));
}

/** The fields of OTLP's trace.proto that the tests read, by number. `[]` marks one that repeats. */
const MESSAGES = {
  request: { 1: "resourceSpans resourceSpans []" },
  resourceSpans: { 1: "resource resource", 2: "scopeSpans scopeSpans []" },
  resource: { 1: "attributes pair []" },
  scopeSpans: { 2: "spans span []" },
  span: {
    1: "traceId hex",
    2: "spanId hex",
    4: "parentSpanId hex",
    5: "name utf8",
    6: "kind",
    7: "startTimeUnixNano",
    8: "endTimeUnixNano",
    9: "attributes pair []",
    15: "status status",
  },
  status: { 3: "code" },
  pair: { 1: "key utf8", 2: "value value" },
  value: { 1: "stringValue utf8", 3: "intValue", 5: "arrayValue list" },
  list: { 1: "values value []" },
};

function decode(bytes, type) {
  const message = {};
  let at = 0;
  const take = (length) => {
    at += length;
    return bytes.subarray(at - length, at);
  };
  const varint = () => {
    const byte = bytes[at++];
    return byte < 128 ? byte : byte - 128 + 128 * varint();
  };
  const readers = {
    0: varint,
    1: () => take(8).readBigUInt64LE(),
    2: () => take(varint()),
    5: () => take(4),
  };
  while (at < bytes.length) {
    const tag = varint();
    const raw = readers[tag & 7]();
    const [name, kind, repeats] = MESSAGES[type][tag >> 3]?.split(" ") ?? [];
    const value = kind in MESSAGES ? decode(raw, kind) : kind ? raw.toString(kind) : raw;
    if (name) message[name] = repeats ? [...(message[name] ?? []), value] : value;
  }
  return message;
}
