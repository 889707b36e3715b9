import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { connect } from "../support/clients/client.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { startModel } from "../support/servers/model.ts";
import { otlpReceiver } from "../support/servers/otlp.ts";

async function oneTurn(env) {
  const gateway = await serve({}, { env });
  const client = await connect(gateway);
  expect(await client.prompt(await client.newSession(), "hello")).toMatchObject({ text: "hello" });
  return gateway;
}

test("a malformed traceparent starts a new trace, and a stop sends the spans that wait", async () => {
  const { url, spans, requests } = await otlpReceiver();
  const env = {
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: `${url}/spans`,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_BSP_SCHEDULE_DELAY: "600000",
    OTEL_SERVICE_NAME: "agents",
  };
  const gateway = await serve({}, { env });
  const client = await connect(gateway);
  const sessionId = await client.newSession();
  for (const traceparent of ["nonsense", { toString: 1 }, [7]])
    await client.prompt(sessionId, "hello", { _meta: { traceparent, tracestate: traceparent } });
  await gateway.stop();

  const turns = spans.filter(({ name }) => name === "invoke_agent scripted");
  expect(turns.map(({ parentSpanId }) => parentSpanId)).toEqual([undefined, undefined, undefined]);
  expect(turns[0].resource["service.name"]).toBe("agents");
  expect(requests.map(({ path }) => path)).toEqual(["/spans"]);
});

test.each([
  { when: "an endpoint is set", env: {}, loads: true },
  { when: "it is disabled", env: { OTEL_SDK_DISABLED: "TRUE" } },
  { when: "traces have no exporter", env: { OTEL_TRACES_EXPORTER: "none" } },
  { when: "the protocol is gRPC", env: { OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" }, warns: true },
])("the SDK is loaded only where it is used: $when", async ({ env, loads = false, warns = false }) => {
  const receiver = await otlpReceiver();
  // V8's coverage names every file that a process has loaded.
  const coverage = scratch();
  const gateway = await oneTurn({ ...receiver.env, ...env, NODE_V8_COVERAGE: coverage });
  await gateway.stop();
  const report = readdirSync(coverage).find((name) => name.startsWith(`coverage-${gateway.pid}-`));
  expect(
    readFileSync(`${coverage}/${report}`, "utf8").includes("node_modules/@opentelemetry/sdk-trace/"),
  ).toBe(loads);
  expect(receiver.spans.length > 0).toBe(loads);
  expect(gateway.stderr.includes("traces are off")).toBe(warns);
});

test("a collector that refuses spans fails no turn, and is named in the log", async () => {
  const { env } = await otlpReceiver();
  const notACollector = await startModel();
  const gateway = await oneTurn({ ...env, OTEL_EXPORTER_OTLP_ENDPOINT: notACollector.url });
  await until(() => expect(gateway.stderr).toMatch(/Not Found.*spans cannot be exported/));
  expect(await gateway.stop()).toBe(0);
});
