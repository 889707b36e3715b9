import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openShell } from "../support/clients/channels.ts";
import { connect, script } from "../support/clients/client.ts";
import { neverAnswers } from "../support/clients/console.ts";
import { serve, until } from "../support/gateway.ts";

test("what is open when the gateway stops ends once in the audit, also between turns", async () => {
  const gateway = await serve({ timeouts: { drain: "100ms" } });
  const records = async (sessionId) =>
    (await (await gateway.fetch(`/v2/audit?sessionId=${sessionId}`)).json()).records.reverse();
  const has = (id, count) => until(async () => expect(await records(id)).toHaveLength(count));
  const client = await connect(gateway, { handlers: neverAnswers });
  const [inTurn, idle] = [await client.newSession(), await client.newSession()];
  // An agent may give every call the same id.
  const ask = ["permission", { toolCallId: "same" }];
  client.prompt(inTurn, script(["later", ask], ask)).catch(() => {});
  const file = join(gateway.workspace, "ask");
  await client.prompt(idle, script(["later", ["waitForFile", file], ask]));
  await openShell(gateway, idle);
  writeFileSync(file, "");
  await Promise.all([has(inTurn, 2), has(idle, 2)]);

  await gateway.restart("SIGKILL");
  await Promise.all([has(inTurn, 4), has(idle, 4)]);
  (await connect(gateway, { handlers: neverAnswers })).prompt(inTurn, script(ask)).catch(() => {});
  await has(inTurn, 5);
  await gateway.restart();

  const [asked, cut] = [{ decision: "ask" }, { decision: "cancelled", by: "interruption" }];
  expect(await records(inTurn)).toMatchObject([asked, asked, cut, cut, asked, { by: "cancel" }]);
  expect(await records(idle)).toMatchObject([
    { subject: { action: "opened" } },
    asked,
    { event: "shell", by: "interruption", subject: { action: "closed", title: "A shell was closed" } },
    cut,
  ]);
});
