import { describe, expect, onTestFinished, test } from "vitest";
import { choose, connect, script } from "../support/clients/client.ts";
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

  test.skipIf(!isInstalled)(
    "a part of a command finds it as it was typed, and an erasure takes titles",
    async () => {
      const gateway = await start();
      const handlers = { requestPermission: choose("allow_once") };
      const owner = await connect(gateway, { token: "owner", handlers });
      const [id, hidden] = [await owner.newSession(), await owner.newSession()];
      await owner.prompt(id, "My own words");
      const commands = ['echo "100%" a_b', "dir C:\\new 'x'", "echo Сборка\nls", "cat \0\ud83d after"];
      await owner.prompt(id, script(...commands.map((command) => ["permission", { rawInput: { command } }])));
      const records = async (query, token = "ops") => (await gateway.audit(token, query)).records;
      const searches = {
        '"100%"': [0],
        _: [0],
        "\\N": [1],
        "'": [1],
        "сборка\nl": [2],
        after: [3],
        make: [],
        "e%o": [],
      };
      for (const [commandContains, expected] of Object.entries(searches)) {
        const found = await records({ commandContains, byContains: "OWN" });
        expect(
          found.map(({ subject }) => commands.indexOf(subject.command)),
          commandContains,
        ).toEqual(expected);
      }
      expect(await records({ commandContains: "echo" }, "stranger")).toEqual([]);
      expect(await records({ hostContains: "echo" })).toEqual([]);

      await owner.prompt(hidden, "Hidden words", { _meta: { "acp-gateway": { hidden: "user" } } });
      const remove = (path) => gateway.fetch(path, { token: "ops", method: "DELETE" });
      for (const each of [id, hidden]) await remove(`/v2/sessions/${each}`);
      const deletes = async () =>
        (await records({ event: "session" })).map(({ subject, sessionDeleted }) => [
          subject.title,
          sessionDeleted,
        ]);
      await expect.poll(deletes).toEqual([
        [undefined, true],
        ["My own words", true],
      ]);
      await remove(`/v2/users/${gateway.nameOf("owner")}/data`);
      expect(await deletes()).toEqual(Array(2).fill([undefined, true]));
    },
  );
});
