import {
  copyFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { expect, test } from "vitest";
import { migrations } from "../../src/store/migrations.ts";
import { withRepository } from "../support/checkouts.ts";
import { refusal } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { hasSmallDisks, smallDisk } from "../support/small-disk.ts";

const MB = 2 ** 20;

test.skipIf(!hasSmallDisks).for([
  { data: "a new data folder", isNew: true, signal: "SIGKILL" },
  { data: "a data folder of the first release", isNew: false, signal: "SIGTERM" },
])("on a full disk with $data, the gateway restarts, and a delete makes room", async ({ isNew, signal }) => {
  const disk = await smallDisk(52);
  for (const file of isNew ? [] : ["gateway.db", "gateway.db-wal"])
    copyFileSync(join(import.meta.dirname, "../fixtures/data/v1", file), join(disk.fromOutside, file));
  const config = { dataDir: disk.path, agents: { scripted: scripted() } };
  const gateway = await disk.inside(() => serve(config));
  const ready = async () => (await gateway.fetch("/v2/ready")).status;
  const flood = async (client, sessionId) => {
    const turns = async () => {
      for (let turn = 0; turn < 200; turn++) await client.run(sessionId, ["burst", 25, 20_000]);
    };
    const recoveries = () =>
      gateway.logs.filter(({ msg }) => msg === "the database takes writes again").length;
    const before = recoveries();
    await expect(turns()).rejects.toMatchObject(refusal("storage_failed"));
    // The gateway tries a small write after a second, which may fit.
    if ((await ready()) !== 503) await until(() => expect(recoveries()).toBeGreaterThan(before));
  };

  const before = await connectRaw(gateway);
  const [kept, large] = [await before.newSession(), await before.newSession()];
  await before.run(kept, ["say", "kept"]);
  await flood(before, large);
  expect(before.text(large).length).toBeGreaterThan(25 * MB);

  await gateway.stop(signal);
  disk.fill();
  await disk.inside(() => gateway.start());
  disk.fill();
  expect((await gateway.fetch(`/v2/sessions/${large}`, { method: "DELETE" })).status).toBe(204);
  expect(disk.free()).toBeGreaterThan(15 * MB);
  await until(async () => expect(await ready()).toBe(200));

  // The room serves new turns, and the way out is still there the next time.
  const after = await connectRaw(gateway);
  const next = await after.newSession();
  await flood(after, next);
  expect(after.text(next).length).toBeGreaterThan(15 * MB);
  disk.fill();
  expect((await gateway.fetch(`/v2/sessions/${next}`, { method: "DELETE" })).status).toBe(204);
  await until(async () => expect(await ready()).toBe(200));
  await after.load(kept);
  expect(after.text(kept)).toBe("kept");
});

test.skipIf(!hasSmallDisks)(
  "a file of the first release opens and deletes with no room to rewrite it, and shrinks after a start with room",
  async () => {
    const [disk, folder] = [await smallDisk(80), scratch()];
    cpSync(join(import.meta.dirname, "../fixtures/data/v1"), folder, { recursive: true });
    const { finished } = JSON.parse(readFileSync(join(folder, "served.json"), "utf8"));
    new Sqlite(join(folder, "gateway.db")).exec(`
      insert into traces (session, line) select key, hex(zeroblob(${5 * MB})) from sessions where id = '${finished}';
      pragma wal_checkpoint(truncate)`);
    const [file, filler] = ["gateway.db", "filler"].map((name) => join(disk.fromOutside, name));
    copyFileSync(join(folder, "gateway.db"), file);
    writeFileSync(filler, Buffer.alloc(45 * MB));

    const gateway = await disk.inside(() => serve({ dataDir: disk.path, agents: { scripted: scripted() } }));
    expect((await gateway.fetch(`/v2/sessions/${finished}`, { method: "DELETE" })).status).toBe(204);
    await gateway.stop();
    expect(statSync(file).size).toBeGreaterThan(10 * MB);
    rmSync(filler);
    await disk.inside(() => gateway.start());
    expect(statSync(file).size).toBeLessThan(MB);
  },
);

test.skipIf(!hasSmallDisks)(
  "with no free inodes the gateway is not ready, and a delete frees some",
  async () => {
    const disk = await smallDisk(52, 1000);
    mkdirSync(join(disk.fromOutside, "tmp"));
    const places = { dataDir: join(disk.path, "data"), workspace: join(disk.path, "work") };
    const start = (config) => disk.inside(() => serve(config, { env: { TMPDIR: join(disk.path, "tmp") } }));
    const { gateway, client, open } = await withRepository({
      ...places,
      agents: { scripted: scripted() },
      start,
    });
    const temps = () => readdirSync(join(disk.fromOutside, "tmp"));
    // That of the worker which has answered `initialize`, and serves no task.
    const earlier = temps();
    const session = await open();
    await session.shell("seq 100 | xargs touch");
    await client.call("session/close", { sessionId: session.id });
    await until(() => expect(temps().filter((name) => !earlier.includes(name))).toEqual([]));
    disk.fillInodes();
    expect((await gateway.fetch("/v2/ready")).status).toBe(503);

    expect((await session.fetch("", { method: "DELETE" })).status).toBe(204);
    expect(readdirSync(join(disk.fromOutside, "work/.checkouts"))).toEqual([".gitignore"]);
    expect((await gateway.fetch("/v2/ready")).status).toBe(200);
    await open();
  },
);

test.skipIf(!hasSmallDisks)(
  "format 2 opens on a full disk, though its sessions take more than the reserve",
  async () => {
    const disk = await smallDisk(52);
    const file = join(scratch(), "gateway.db");
    const old = new Sqlite(file);
    const details = JSON.stringify({ offer: { text: "x".repeat(4000) }, memory: "empty" });
    old.exec(`pragma auto_vacuum = incremental; ${migrations("sqlite").slice(0, 2).join(";")}; pragma user_version = 2;
    with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 6000)
    insert into sessions (id, owner, agent, cwd, state, turns, bytes, created_at, updated_at, epoch, details)
    select n, 'owner', 'agent', '/', 'idle', 0, 0, 0, unixepoch() * 1000, 0, '${details}' from numbers`);
    old.close();
    copyFileSync(file, join(disk.fromOutside, "gateway.db"));
    writeFileSync(join(disk.fromOutside, "gateway.reserve"), Buffer.alloc(12 * MB, 1));
    disk.fill();

    await (await disk.inside(() => serve({ dataDir: disk.path }))).stop();
    const copy = scratch();
    for (const name of readdirSync(disk.fromOutside).filter((name) => name.startsWith("gateway.db")))
      copyFileSync(join(disk.fromOutside, name), join(copy, name));
    const migrated =
      "select count(*) as count from sessions where length(details ->> '$.settings.text') = 4000";
    expect(new Sqlite(join(copy, "gateway.db")).prepare(migrated).get().count).toBe(6000);
  },
);
