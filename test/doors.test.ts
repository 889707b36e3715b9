import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { script } from "./support/client.ts";
import { canCluster, startCluster } from "./support/cluster.ts";
import { DOORS } from "./support/doors.ts";
import { startPostgres } from "./support/postgres.ts";
import { SCENARIOS } from "./support/scenarios.ts";
import { serveUsers, TOKENS } from "./support/users.ts";

const entrance = (door, target) => (options) => DOORS[door](target, { token: "owner", ...options });

describe.each(Object.keys(DOORS))("at %s", (door) => {
  test.each(Object.keys(SCENARIOS))("%s", async (name) =>
    SCENARIOS[name](entrance(door, await serveUsers())),
  );
});

test("a session started at one door goes on at each of the others", async () => {
  const gateway = await serveUsers();
  const names = Object.keys(DOORS);
  const sessionId = await (await entrance(names.at(-1), gateway)()).open();
  for (const door of names) {
    const client = await entrance(door, gateway)();
    await client.load(sessionId);
    await client.prompt(sessionId, script(["say", `${door};`]));
    expect(client.said()).toBe(`${names.slice(0, names.indexOf(door) + 1).join(";")};`);
  }
});

describe.skipIf(!canCluster)("through round-robin to three nodes", () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres.remove());

  test.each(Object.keys(DOORS))("every scenario holds at %s", { timeout: 120_000 }, async (door) => {
    const { balancer } = await startCluster(postgres, { auth: { tokens: TOKENS } });
    for (const scenario of Object.values(SCENARIOS)) await scenario(entrance(door, balancer));
  });
});
