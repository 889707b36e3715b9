import { cpSync, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { expect, test } from "vitest";
import { backUp } from "../../src/store/backup.ts";
import { connect, counted, script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { scratch, serve, until } from "../support/gateway.ts";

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

test("the backup of a database that cannot shrink is one that can", () => {
  const folder = scratch();
  cpSync(join(import.meta.dirname, "../fixtures/data/v1"), folder, { recursive: true });
  backUp(folder, join(folder, "copy.db"));
  const modeOf = (file) => new Sqlite(join(folder, file)).prepare("pragma auto_vacuum").get().auto_vacuum;
  expect([modeOf("gateway.db"), modeOf("copy.db")]).toEqual([0, 2]);
});
