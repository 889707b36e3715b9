import { expect, test } from "vitest";
import { agentReport, chat, heldTurn, textOf } from "../support/clients/chat.ts";
import { script } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { sessionsOf } from "../support/clients/runs.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

test("an agent may retitle its session, but not with what the gateway has put before a prompt", async () => {
  const agents = { scripted: scripted({ env: { STEERS: "yes" } }) };
  const gateway = await sharedGateway({ agents, instructions: "Be brief." });
  const client = await chat(gateway);
  const retitle = (title) =>
    client.sendMessage(script(["update", { sessionUpdate: "session_info_update", title }]));
  await retitle("The agent's title");
  const { release } = await heldTurn(gateway, client, ["result", { stopReason: "cancelled" }]);
  const steering = client.sendMessage("left", { whenBusy: "steer" });
  await until(() => expect(textOf(client.snapshot.turns[1])).toContain("steered"));
  release();
  await steering;

  const [instructed, , toldOfSteering] = (await agentReport(client)).prompts;
  await (await connectRaw(gateway)).call("session/close", { sessionId: client.snapshot.sessionId });
  const [rebuilt] = (await agentReport(client)).prompts;
  const transcript = rebuilt.split("</instructions>")[1].trim();
  for (const title of [instructed, toldOfSteering, transcript]) await retitle(title);
  expect(toldOfSteering).toContain("left");
  expect(client.snapshot.title).toBe("The agent's title");
  expect(await sessionsOf(gateway)).toMatchObject([{ title: "The agent's title" }]);
});
