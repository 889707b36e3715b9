import { cpSync, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { connect, counted, script } from "./support/client.ts";
import { runCommand } from "./support/command.ts";
import { scratch, serve, until } from "./support/gateway.ts";
import { hasPostgres, startPostgres } from "./support/postgres.ts";

test("a backup taken in the middle of a turn holds all that the client had seen", async () => {
  const gateway = await serve();
  const client = await connect(gateway);
  const sessionId = await client.newSession();
  client.prompt(sessionId, script(["burst", 1_000_000, 0, 1])).catch(() => {});
  await until(() => expect(client.text(sessionId)).toContain("50,"));
  const seen = client.text(sessionId);
  const file = join(scratch(), "it's a backup.db");
  expect(await runCommand(["backup", file], gateway.folder)).toMatchObject({ exitCode: 0 });
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect((await runCommand(["backup", file], gateway.folder)).stderr).toContain("exists");

  const folder = scratch();
  mkdirSync(join(folder, "data"));
  cpSync(file, join(folder, "data/gateway.db"));
  const reader = await connect(await serve({}, { folder }));
  await reader.load(sessionId);
  const restored = reader.text(sessionId);
  expect(restored.startsWith(seen)).toBe(true);
  expect(restored).toBe(counted(restored.split(",").length - 1));
});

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
