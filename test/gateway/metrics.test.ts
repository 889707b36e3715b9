import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { choose, connect, script } from "../support/clients/client.ts";
import { scripted } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

test("the time to the first token leaves out the wait for an approval", async () => {
  const gateway = await sharedGateway({ agents: { asking: scripted() } });
  let askedAfter;
  async function requestPermission(request) {
    askedAfter = performance.now() - sentAt;
    await sleep(100);
    return choose("allow_once")(request);
  }
  const client = await connect(gateway, { handlers: { requestPermission } });
  const id = await client.newSession();
  const sentAt = performance.now();
  await client.prompt(id, script(["permission"]));
  const { agents } = await (await gateway.fetch("/v2/agents")).json();
  expect(agents[0].firstTokenMs.median).toBeLessThanOrEqual(Math.ceil(askedAfter));
});
