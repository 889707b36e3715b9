import { describe, expect, test } from "vitest";
import { script } from "../support/clients/client.ts";
import { clientsOn, TRANSPORTS } from "../support/clients/transports.ts";
import { SCENARIOS } from "../support/scenarios.ts";
import { sharedUsers } from "../support/users.ts";

describe.each(Object.keys(TRANSPORTS))("on %s", (transport) => {
  test.each(Object.keys(SCENARIOS))("%s", async (name) => {
    const gateway = await sharedUsers();
    await SCENARIOS[name](clientsOn(transport, gateway), gateway);
  });
});

test("a session started on one transport goes on with each of the others", async () => {
  const gateway = await sharedUsers();
  const names = Object.keys(TRANSPORTS);
  const sessionId = await (await clientsOn(names.at(-1), gateway)()).open();
  for (const transport of names) {
    const client = await clientsOn(transport, gateway)();
    await client.load(sessionId);
    await client.prompt(sessionId, script(["say", `${transport};`]));
    expect(client.said()).toBe(`${names.slice(0, names.indexOf(transport) + 1).join(";")};`);
  }
});
