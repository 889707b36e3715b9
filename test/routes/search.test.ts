import { describe, expect, onTestFinished, test } from "vitest";
import { connect } from "../support/clients/client.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";
import { serveUsers, sharedUsers } from "../support/users.ts";

const TITLES = ["Mend the BUILD", "Почини Сборку", "100% of a_b[0]*", "C:\\app (why?)"];

async function onPostgres() {
  const postgres = await startPostgres();
  onTestFinished(postgres.remove);
  return serveUsers({ database: await postgres.createDatabase() });
}

describe.each([
  ["SQLite", sharedUsers, true],
  ["PostgreSQL", onPostgres, hasPostgres],
])("on %s", (_name, start, isInstalled) => {
  test.skipIf(!isInstalled)("a part of a title or a user's name finds it, in either case", async () => {
    const gateway = await start();
    const owner = await connect(gateway, { token: "owner" });
    for (const title of TITLES) await owner.prompt(await owner.newSession(), title);
    const list = (query, token) => gateway.fetch(`/v2/sessions?${new URLSearchParams(query)}`, { token });
    const found = async (query, token = "ops") =>
      (await (await list(query, token)).json()).sessions.map(({ title }) => TITLES.indexOf(title));

    const searches = { "the build": [0], сборку: [1], "%": [2], "_b[0]*": [2], "\\APP (": [3], "?": [3] };
    for (const [titleContains, expected] of Object.entries({ ...searches, "m.nd": [], "m*d": [] }))
      expect(await found({ titleContains }), titleContains).toEqual(expected);
    expect(await found({ userContains: "OWN" })).toEqual([3, 2, 1, 0]);
    expect(await found({ userContains: "stran" })).toEqual([]);
    expect(await found({ userContains: "own" }, "stranger")).toEqual([]);
    expect((await list({ titleContains: "x".repeat(201) }, "ops")).status).toBe(400);

    await owner.newSession({ cwd: "../stranger" }).catch(() => {});
    await expect
      .poll(async () => (await gateway.audit("ops", { userContains: "wne" })).records)
      .toHaveLength(1);
    expect((await gateway.audit("ops", { userContains: "stran" })).records).toEqual([]);
    expect((await gateway.audit("stranger", { userContains: "wne" })).records).toEqual([]);
  });
});
