import { expect, onTestFinished, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { serve } from "../support/gateway.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";
import { makeToken, whoIs } from "../support/tokens.ts";

test.skipIf(!hasPostgres)("migrate takes sessions and the audit to PostgreSQL, once", async () => {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.remove());
  const gateway = await serve();
  const before = await connect(gateway);
  const sessionId = await before.newSession();
  const said = (await before.prompt(sessionId, script(["burst", 200, 0, 1], ["permission"]))).text;
  const auditOf = async () => (await (await gateway.fetch("/v2/audit")).json()).records;
  const audit = await auditOf();
  expect(audit).not.toEqual([]);
  await before.acp.disconnect();

  gateway.configure({ database: await postgres.createDatabase() });
  const migrate = () => runCommand(["migrate"], gateway.folder);
  expect((await migrate()).stderr).toContain("Another gateway is using the data folder");
  await gateway.stop();
  expect((await migrate()).stdout).toContain("Copied 1 sessions, 1 turns");
  expect((await migrate()).stderr).toContain("Copy into an empty one");

  await gateway.start();
  expect(await auditOf()).toEqual(audit);
  const after = await connect(gateway);
  await after.load(sessionId);
  expect(after.text(sessionId)).toBe(said);
  expect((await after.prompt(sessionId, "again")).text).toBe("again");
  expect((await after.prompt(await after.newSession(), script(["permission"]))).stopReason).toBe("end_turn");
});

test("a PostgreSQL that does not answer leaves the data folder unopened, so in its old format", async () => {
  const gateway = await serve();
  gateway.configure({ database: `postgres://${new URL(gateway.url).host}/none` });
  // Opening the folder would be refused, as this gateway is using it.
  const { exitCode, stderr } = await runCommand(["migrate"], gateway.folder);
  expect([exitCode, stderr]).toEqual([1, expect.stringContaining("PostgreSQL")]);
});

test.skipIf(!hasPostgres)("a personal token works after migrate", async () => {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.remove());
  const auth = { tokens: [{ name: "ops", token: "ops" }] };
  const gateway = await serve({ auth });
  const { token } = await makeToken(gateway, "ops");
  await gateway.stop();
  gateway.configure({ auth, database: await postgres.createDatabase() });
  await runCommand(["migrate"], gateway.folder);
  await gateway.start();
  expect(await whoIs(gateway, token)).toMatchObject({ name: "ops" });
});
