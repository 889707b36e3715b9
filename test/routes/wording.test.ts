import { expect, test } from "vitest";
import { durationText, sizeText } from "../../client/wording.ts";
import { connect, script } from "../support/clients/client.ts";
import { sharedUsers } from "../support/users.ts";

test("a request that does not fit its schema is told what to correct, in words", async () => {
  const gateway = await sharedUsers();
  for (const [path, json, detail] of [
    ["/v2/tokens", {}, 'Correct "name": it is missing.'],
    ["/v2/tokens", [], "Correct the request: write an object."],
    ["/v2/runs", { prompt: "x", agents: [] }, 'Correct "agents": write at least 1 item.'],
    ["/v2/runs", { prompt: "x", agents: [1] }, 'Correct item 1 of "agents": write text.'],
    ["/v2/audit?limit=5000", undefined, 'Correct "limit": write at most 1,000.'],
    ["/v2/audit?who=x", undefined, 'Correct the request: leave out "who", which the gateway does not know.'],
  ])
    expect(await (await gateway.fetch(path, { token: "owner", json })).json()).toMatchObject({
      status: 400,
      detail,
    });
  const client = await connect(gateway, { token: "owner" });
  await expect(client.prompt(await client.newSession(), "", { prompt: [{}] })).rejects.toMatchObject({
    message: expect.stringContaining('Correct "type" of item 1 of "prompt": it is missing.'),
    data: { code: "invalid_params" },
  });
});

test("a spent budget gives people a time with its zone, and programs an ISO time", async () => {
  const gateway = await sharedUsers({}, { budget: { tokens: 1, per: "month" } });
  const client = await connect(gateway, { token: "owner" });
  const usage = { inputTokens: 2, outputTokens: 0 };
  await client.prompt(await client.newSession(), script(["result", { stopReason: "end_turn", usage }]));
  await expect(client.prompt(await client.newSession(), "more")).rejects.toMatchObject({
    message: expect.stringMatching(/until \d{4}-\d\d-01 00:00 UTC,/),
    data: { code: "budget_exceeded", resetsAt: expect.stringMatching(/-01T00:00:00.000Z$/) },
  });
});

test("sizes and durations take the unit that suits them", () => {
  expect([0, 1536, 2 ** 25, 5 * 2 ** 30].map(sizeText)).toEqual(["0 bytes", "1.5 KB", "32 MB", "5 GB"]);
  expect([500, 90_000, 600_000, 9_000_000].map(durationText)).toEqual([
    "0.5 s",
    "90 s",
    "10 minutes",
    "2.5 hours",
  ]);
});
