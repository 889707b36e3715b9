import { cpSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import Sqlite from "libsql";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { backUp } from "../../src/store/backup.ts";
import { migrations } from "../../src/store/migrations.ts";
import { PostgresDatabase } from "../../src/store/postgres/database.ts";
import { raw, sql } from "../../src/store/sql.ts";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { storeOn } from "../../src/store/store.ts";
import { MAX_TRACE_BYTES, MAX_TRACE_LINES, MAX_WAITING_BYTES_EACH } from "../../src/store/tables/traces.ts";
import { scratch, until } from "../support/gateway.ts";
import { hasPostgres, type Postgres, query, startPostgres } from "../support/servers/postgres.ts";

let postgres: Postgres;
beforeAll(async () => {
  if (hasPostgres) postgres = await startPostgres();
});
afterAll(() => postgres?.remove());

const DATABASES = {
  SQLite: async () => new SqliteDatabase(scratch()),
  PostgreSQL: async () => PostgresDatabase.open(await postgres.createDatabase()),
};
const details = { setup: {}, secrets: [], settings: {}, memory: "empty", remembered: [] };

async function claimed(store, id, owner = "owner") {
  await store.sessions.create({ id, owner, agent: "agent", cwd: "/work", details });
  return store.sessions.claim(id);
}

async function readAll(store, key, first, last) {
  const entries = [];
  for await (const page of store.log.pages(key, first, last)) entries.push(...page.entries);
  return entries;
}

/** A trace whose lines are numbers, with the kind of each gap in its place. */
async function traceOf(traces, key) {
  const lines = [];
  for await (const line of traces.lines(key)) lines.push(JSON.parse(line).gap ?? Number(line));
  return lines;
}

for (const [name, openDatabase] of Object.entries(DATABASES)) {
  describe.skipIf(name === "PostgreSQL" && !hasPostgres)(`the store on ${name}`, () => {
    async function open() {
      const db = await openDatabase();
      onTestFinished(() => db.close());
      return storeOn(db);
    }

    test("any stretch of a log reads back as it was written, however it was batched", async () => {
      const store = await open();
      const entry = fc.oneof(
        fc.string({ unit: "binary" }),
        fc.constant("\0\ud800\n"),
        fc.constant("x".repeat(100_000)),
      );
      const batches = fc.array(
        fc.array(
          entry.map((text) => JSON.stringify(text)),
          { minLength: 1 },
        ),
        { minLength: 1 },
      );
      let run = 0;
      const property = fc.asyncProperty(batches, fc.nat(), fc.nat(), async (written, from, length) => {
        const session = await claimed(store, `session-${run++}`);
        let lastSeq = 0;
        for (const entries of written) {
          lastSeq += entries.length;
          await store.log.append(session, { entries, lastSeq, turns: [] });
        }
        const first = 1 + (from % lastSeq);
        const last = first + (length % (lastSeq - first + 1));
        expect(await readAll(store, session.key, first, last)).toEqual(written.flat().slice(first - 1, last));
        expect((await store.sessions.get(session.id)).head).toBe(lastSeq);
      });
      await fc.assert(property, { seed: 1, numRuns: 25 });
    });

    test("a writer is shut out by the next claim, and nothing of its batch is kept", async () => {
      const store = await open();
      const earlier = await claimed(store, "session");
      const later = await store.sessions.claim("session");
      const turns = [{ turn: 1, firstSeq: 1, lastSeq: null, origin: "earlier" }];
      for (const changed of [undefined, "details"]) {
        const batch = { entries: ["stale"], lastSeq: 1, turns, changed };
        expect(await store.log.append({ ...earlier, title: "stale" }, batch)).toBe(false);
      }
      expect(await store.log.append(later, { entries: ["fresh"], lastSeq: 1, turns: [] })).toBe(true);
      expect(await readAll(store, later.key, 1, 1)).toEqual(["fresh"]);
      expect(await store.log.turns(later.key, 1)).toEqual([]);
      expect((await store.sessions.get("session")).title).toBe(null);
    });

    test("of batches that arrive together, only the stale writer's is refused", async () => {
      const store = await open();
      const sessions = [await claimed(store, "a"), await claimed(store, "b"), await claimed(store, "c")];
      await store.sessions.claim("b");
      const append = (session) => store.log.append(session, { entries: [session.id], lastSeq: 1, turns: [] });
      expect(await Promise.all(sessions.map(append))).toEqual([true, false, true]);
      const logs = await Promise.all(sessions.map(({ key }) => readAll(store, key, 1, 1)));
      expect(logs).toEqual([["a"], [], ["c"]]);
    });

    test("a turn that starts and ends in one batch is stored as ended", async () => {
      const store = await open();
      const session = await claimed(store, "session");
      const turn = { turn: 1, firstSeq: 1, lastSeq: null, origin: 'a "quoted", {odd} \\ origin' };
      const turns = [turn, { ...turn, lastSeq: 2 }];
      await store.log.append(session, { entries: ["start", "end"], lastSeq: 2, turns, changed: "summary" });
      expect(await store.log.turns(session.key, 1)).toEqual([turns[1]]);
    });

    test("a turn is found by its number and by the request that started it", async () => {
      const store = await open();
      const session = await claimed(store, "session");
      const turn = { turn: 1, firstSeq: 1, lastSeq: null, origin: "request" };
      const running = { ...session, state: "running", turns: 1, bytes: 5 };
      await store.log.append(running, { entries: ["start"], lastSeq: 1, turns: [turn], changed: "summary" });
      expect(await store.log.turns(session.key, 1)).toEqual([turn]);
      await store.log.append(session, { entries: ["end"], lastSeq: 2, turns: [{ ...turn, lastSeq: 2 }] });
      expect(await store.log.turnFrom(session.key, "request")).toEqual({ ...turn, lastSeq: 2 });
      expect(await store.sessions.usage("owner")).toEqual({ sessions: 1, bytes: 5 });
    });

    test("the pages of a list hold each of the owner's sessions once, newest first", async () => {
      const store = await open();
      const ids = Array.from({ length: 7 }, (_, index) => `own-${index}`);
      for (const id of ids) await claimed(store, id);
      await claimed(store, "theirs", "stranger");
      const listed = [];
      let cursor: string | undefined;
      do {
        const page = await store.sessions.list({ owner: "owner", cursor, limit: 3 });
        listed.push(...page.sessions.map(({ id }) => id));
        cursor = page.nextCursor;
      } while (cursor);
      expect(listed).toEqual(ids.toReversed());
    });

    test("a deleted session leaves no row, and its writer writes no more", async () => {
      const store = await open();
      const session = await claimed(store, "session");
      const turns = [{ turn: 1, firstSeq: 1, lastSeq: 1, origin: "" }];
      await store.log.append(session, { entries: ["one"], lastSeq: 1, turns });
      await store.traces.add(session.key, "{}");
      await store.sessions.delete(session.key);
      expect(await store.log.append(session, { entries: ["two"], lastSeq: 2, turns: [] })).toBe(false);
      for (const table of ["sessions", "log", "turns", "traces"]) {
        expect(await store.db.read(sql`select * from ${raw(table)}`)).toEqual([]);
      }
    });

    test("a delete that is cut short hides the session, and is finished later", async () => {
      const store = await open();
      const [session, other] = [await claimed(store, "session"), await claimed(store, "other")];
      const append = (to, lastSeq) =>
        store.log.append(to, { entries: [`${lastSeq}`], lastSeq, turns: [], changed: "summary" });
      const seqs = Array.from({ length: 450 }, (_, index) => index + 1);
      await Promise.all([append(other, 1), ...seqs.map((seq) => append(session, seq))]);
      const erase = store.db.erase.bind(store.db);
      vi.spyOn(store.db, "erase")
        .mockImplementationOnce(erase)
        .mockImplementationOnce(erase)
        .mockRejectedValueOnce(new Error("cut short"));
      await expect(store.sessions.delete(session.key)).rejects.toThrow("cut short");
      expect(await store.db.read(sql`select 1 from log`)).toHaveLength(251);
      expect(await store.sessions.claim("session")).toBeUndefined();
      expect((await store.sessions.list({ limit: 5 })).sessions).toMatchObject([{ id: "other" }]);
      expect(await store.sessions.untouchedSince(Date.now() + 1, 5)).toMatchObject([{ id: "other" }]);
      expect(await append(session, 451)).toBe(false);

      await store.sessions.finishDeleting();
      expect(await store.db.read(sql`select id from sessions`)).toEqual([{ id: "other" }]);
      expect(await store.db.read(sql`select session from log`)).toEqual([{ session: other.key }]);
    });

    test("a copy of a log names the new session", async () => {
      const store = await open();
      const source = await claimed(store, "source");
      await store.log.append(source, { entries: ['u{"sessionId":"source"}'], lastSeq: 1, turns: [] });
      await store.log.copy({ ...source, head: 1 }, { ...source, id: "copy" });
      const copy = await store.sessions.get("copy");
      expect(await readAll(store, copy.key, 1, 1)).toEqual(['u{"sessionId":"copy"}']);
    });

    test("a copy of a log can end in the middle of a row", async () => {
      const store = await open();
      const source = await claimed(store, "source");
      await store.log.append(source, {
        entries: ["u1", 'u{"sessionId":"source"}', "u3"],
        lastSeq: 3,
        turns: [],
      });
      await store.log.copy({ ...source, head: 2 }, { ...source, id: "copy" });
      const { key, head } = await store.sessions.get("copy");
      expect([head, await readAll(store, key, 1, 3)]).toEqual([2, ["u1", 'u{"sessionId":"copy"}']]);
    });

    test("trace lines keep their order", async () => {
      const store = await open();
      const lines = Array.from({ length: 300 }, (_, index) => `${index}`);
      await Promise.all(lines.map((line) => store.traces.add(1, line)));
      await store.traces.trim(1);
      const read = [];
      for await (const line of store.traces.lines(1)) read.push(line.trim());
      expect(read).toEqual(lines);
    });

    test("a trace is bounded in lines, also when each gateway process adds only one", async () => {
      const { db, traces } = await open();
      for (let first = 0; first < MAX_TRACE_LINES + 1000; first += 1000)
        await Promise.all(Array.from({ length: 1000 }, (_, index) => traces.add(1, `${first + index}`)));
      const [gap, ...kept] = await traceOf(traces, 1);
      expect([gap, kept.length, kept[0]]).toEqual(["trimmed", MAX_TRACE_LINES, 1000]);
      await storeOn(db).traces.add(1, "-1");
      expect(await traceOf(traces, 1)).toEqual(["trimmed", ...kept.slice(1), -1]);
    });

    test("a trace is bounded in bytes, stored and waiting, at no cost to another session's", async () => {
      const { traces } = await open();
      const size = 2 ** 16;
      const lineOf = (index) => `${index}`.padEnd(size);
      const flood = Array.from({ length: 600 }, (_, index) => traces.add(1, lineOf(index)));
      await Promise.all([...flood, traces.add(2, "7")]);
      expect((await traceOf(traces, 1)).slice(MAX_WAITING_BYTES_EACH / size)).toEqual(["skipped"]);
      for (let first = 1000; first < 1320; first += 32)
        await Promise.all(Array.from({ length: 32 }, (_, index) => traces.add(1, lineOf(first + index))));
      const [gap, ...kept] = await traceOf(traces, 1);
      expect(gap).toBe("trimmed");
      expect(kept).toHaveLength(MAX_TRACE_BYTES / size);
      expect(kept.at(-1)).toBe(1319);
      expect(await traceOf(traces, 2)).toEqual([7]);
    });

    test("lines that wait while a trace is trimmed lead to a trim of their own", async () => {
      const { traces } = await open();
      const line = "x".repeat(2 ** 20);
      const burst = () => Promise.all([1, 2, 3].map(() => traces.add(1, line)));
      for (let round = 0; round < 6; round++) await burst();
      const first = burst();
      // The first burst's write has begun by then.
      await Promise.resolve();
      await Promise.all([first, burst()]);
      let kept = 0;
      for await (const _ of traces.lines(1)) kept++;
      expect(kept, "with the line for the gap").toBe(MAX_TRACE_BYTES / line.length + 1);
    });

    test("audit records before a time are deleted, however many, and the later ones stay", async () => {
      const { audit } = await open();
      // Two nodes' clocks differ a little, so the times are not quite in order.
      const times = Array.from({ length: 500 }, (_, index) => index ^ 1);
      await Promise.all(
        times.map((at) => audit.add({ at, user: "owner", event: "read", decision: "allow" })),
      );
      await audit.deleteBefore(497);
      const { records } = await audit.list({ limit: 500 });
      expect(records.map(({ at }) => at).sort()).toEqual([497, 498, 499]);
    });

    test("a connection's record belongs to its user", async () => {
      const { connections } = await open();
      await connections.create("owner", "name", { step: 1 });
      await connections.update("owner", "name", { step: 2 }, { release: true });
      expect(await connections.claim("stranger", "name")).toBeUndefined();
      expect(await connections.claim("owner", "name")).toEqual({ step: 2 });
      await connections.delete("owner", "name");
      expect(await connections.claim("owner", "name")).toBeUndefined();
    });

    test("an answer to initialize is replaced by the next", async () => {
      const { initializeResults } = await open();
      for (const version of [1, 2]) await initializeResults.save("key", { version });
      expect(await initializeResults.get("key")).toEqual({ version: 2 });
    });

    test("a write that fails does not fail those made beside it", async () => {
      const store = await open();
      const create = (id) => store.sessions.create({ id, owner: "owner", agent: "agent", cwd: "/", details });
      const error = vi.fn();
      store.db.faults.logTo({ error });
      await create("taken");
      await expect(create("taken")).rejects.toThrow();
      const outcomes = await Promise.allSettled(["before", "taken", "after"].map(create));
      expect(outcomes.map(({ reason }) => reason?.reason)).toEqual([undefined, "storage_failed", undefined]);
      expect(error.mock.calls).toMatchObject([
        [{ reason: expect.stringMatching(/unique/i) }, "the database failed"],
      ]);
      expect(store.db.faults.writesFail).toBe(false);
    });
  });
}

describe("while another holds SQLite's write lock", () => {
  function openLocked() {
    const folder = scratch();
    const db = new SqliteDatabase(folder);
    onTestFinished(() => db.close());
    // It is released from this thread, so a write that waited by blocking would wait in vain.
    const other = new Sqlite(`${folder}/gateway.db`);
    other.exec("begin immediate");
    const add = (line) => db.write(sql`insert into traces (session, line) values (1, ${line})`);
    const lines = async () =>
      (await db.read(sql`select line from traces order by id`)).map(({ line }) => line);
    return { db, add, lines, unlock: () => other.exec("rollback") };
  }

  test("reads go on, and writes wait in order", async () => {
    const { add, lines, unlock } = openLocked();
    const writes = [];
    for (const line of ["a", "b", "c"]) {
      writes.push(add(line));
      await new Promise(setImmediate);
      expect(await lines()).toEqual([]);
    }
    unlock();
    await Promise.all([...writes, add("d")]);
    expect(await lines()).toEqual(["a", "b", "c", "d"]);
  });

  test("writes give up in the end, with one line in the log, and work as soon as it is free", async () => {
    const { db, add, lines, unlock } = openLocked();
    const logger = { error: vi.fn(), info: vi.fn() };
    db.faults.logTo(logger);
    const outcomes = await Promise.allSettled(["a", "b"].map(add));
    expect(outcomes.map(({ reason }) => reason.reason)).toEqual(["storage_failed", "storage_failed"]);
    expect(db.faults.writesFail).toBe(true);
    unlock();
    await add("c");
    expect(await lines()).toEqual(["c"]);
    await until(() => expect(db.faults.writesFail).toBe(false));
    expect(logger.error.mock.calls).toEqual([
      [{ code: "SQLITE_BUSY", reason: "database is locked" }, "the database failed"],
    ]);
    expect(logger.info).toHaveBeenCalledOnce();
  });
});

describe("a session of format 4", () => {
  const stepsOf = (dialect) => migrations(dialect).slice(0, 4).join(";");
  const insertOf = (text, id) => `insert into sessions
    (id, owner, agent, cwd, state, turns, bytes, created_at, updated_at, epoch, details)
    values ('${id}', 'owner', 'agent', '/', 'idle', 0, 0, 0, 0, 0, '${text.replaceAll("'", "''")}')`;
  const UPGRADES = {
    async SQLite(inserts) {
      const folder = scratch();
      const old = new Sqlite(`${folder}/gateway.db`);
      old.exec(`${stepsOf("sqlite")}; ${inserts}; pragma user_version = 4`);
      old.close();
      return new SqliteDatabase(folder);
    },
    async PostgreSQL(inserts, parameters = "") {
      const url = await postgres.createDatabase();
      const format = "create table format (version integer primary key); insert into format values (4)";
      await query(url, `${stepsOf("postgres")}; ${inserts}; ${format}`);
      return PostgresDatabase.open(url + parameters);
    },
  };

  test.for(hasPostgres ? ["SQLite", "PostgreSQL"] : ["SQLite"])(
    "has its `offer` as its settings on %s, and the rest as it was",
    async (name) => {
      const pieces = fc.constantFrom(
        "\0",
        "\ud800",
        "\\",
        "/",
        "u",
        "0000",
        '"',
        "'",
        "🌍",
        "\n",
        '"offer":',
      );
      const text = fc.string({ unit: pieces });
      const value = fc.oneof(text, fc.jsonValue({ stringUnit: "binary" }), fc.constant({}));
      const params = fc.dictionary(fc.oneof(text, fc.constantFrom("offer", "settings")), value);
      const samples = fc.sample(fc.tuple(params, params), { seed: 1, numRuns: 200 });
      // Releases have written the key first, last and in between.
      const rows = samples.map(([setup, offer], index) =>
        JSON.stringify(
          [
            { offer, setup, size: 7 },
            { setup, offer, size: 7 },
            { setup, size: 7, offer },
          ][index % 3],
        ),
      );
      // A session that is being deleted has no details.
      const db = await UPGRADES[name]([...rows, "{}"].map(insertOf).join(";"));
      onTestFinished(() => db.close());
      const detailsOf = async (id) => (await storeOn(db).sessions.get(String(id))).details;
      for (const [id, row] of rows.entries()) {
        const { offer, ...rest } = JSON.parse(row);
        expect(await detailsOf(id)).toEqual({ settings: offer, ...rest });
      }
      expect(await detailsOf(rows.length)).toEqual({});
    },
  );

  test.skipIf(!hasPostgres)(
    "is migrated on PostgreSQL though that takes longer than a query may",
    async () => {
      const slowUpdates = `
      create function slow() returns trigger as 'begin perform pg_sleep(1.5); return new; end' language plpgsql;
      create trigger slow before update on sessions for each row execute function slow()`;
      const db = await UPGRADES.PostgreSQL(
        `${insertOf('{"offer":{}}', 0)}; ${slowUpdates}`,
        "?query_timeout=1000&statement_timeout=1000",
      );
      onTestFinished(() => db.close());
      expect((await storeOn(db).sessions.get("0")).details).toEqual({ settings: {} });
    },
  );
});

test.for(["itself", "its backup"])(
  "a file of format 1 shrinks once it has been opened: %s",
  async (which) => {
    const [original, restored] = [scratch(), scratch()];
    cpSync(join(import.meta.dirname, "../fixtures/data/v1"), original, { recursive: true });
    backUp(original, join(restored, "gateway.db"));
    const folder = which === "itself" ? original : restored;
    const db = new SqliteDatabase(folder);
    await db.write(sql`insert into traces (session, line) values (99, ${"x".repeat(2 ** 23)})`);
    await db.erase(sql`delete from traces where session = 99`);
    await db.close();
    expect(statSync(join(folder, "gateway.db")).size).toBeLessThan(2 ** 20);
  },
);

test("SQLite data in a newer format is refused", async () => {
  const folder = scratch();
  await new SqliteDatabase(folder).close();
  new Sqlite(`${folder}/gateway.db`).exec("pragma user_version = 99");
  expect(() => new SqliteDatabase(folder)).toThrow(/format version 99.*Upgrade/);
});

test.skipIf(!hasPostgres)(
  "nodes that start together migrate PostgreSQL once, and refuse a newer format",
  async () => {
    const url = await postgres.createDatabase();
    const nodes = await Promise.all(Array.from({ length: 6 }, () => PostgresDatabase.open(url)));
    await Promise.all(nodes.map((node) => node.close()));
    expect(await query(url, "select version from format")).toEqual(
      [1, 2, 3, 4, 5, 6, 7, 8].map((version) => ({ version })),
    );
    await query(url, "insert into format values (99)");
    await expect(PostgresDatabase.open(url)).rejects.toThrow(/format version 99.*Upgrade/);
  },
);
