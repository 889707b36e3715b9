import { expect, test } from "vitest";
import { script } from "../support/clients/client.ts";
import { postRun, sessionsOf } from "../support/clients/runs.ts";
import { until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

test("a stream that nobody reads does not hold up a run with a key", async () => {
  const gateway = await sharedGateway();
  // More than the sockets between them can hold.
  const prompt = script(...Array(30).fill(["shell", "head -c 900000 /dev/zero | tr '\\0' x"]));
  const key = { "idempotency-key": "build-7" };
  const unread = await gateway.fetch("/v2/runs", {
    json: { prompt },
    headers: { ...key, accept: "text/event-stream" },
  });
  await until(async () => expect(await sessionsOf(gateway)).toHaveLength(1));
  const { results } = await postRun(gateway, { prompt }, key);
  expect(results[0].stopReason).toBe("end_turn");
  await expect(unread.text()).rejects.toThrow();
});
