import { cpSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { sql } from "../../src/store/sql.ts";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { storeOn } from "../../src/store/store.ts";
import { scratch, until } from "../support/gateway.ts";

const MB = 2 ** 20;
const details = { setup: {}, secrets: [], settings: {}, memory: "empty", remembered: [] };

function open(folder = scratch()) {
  const db = new SqliteDatabase(folder);
  onTestFinished(() => db.close());
  const store = storeOn(db);
  return {
    db,
    store,
    folder,
    /** A session, and what has been committed to its log. */
    async writer(id) {
      await store.sessions.create({ id, owner: "owner", agent: "agent", cwd: "/", details });
      const session = await store.sessions.claim(id);
      const written = [];
      async function append(count, { width = 0, changed = undefined } = {}) {
        const entries = Array.from({ length: count }, (_, at) =>
          `${id} ${written.length + at}`.padEnd(width),
        );
        const batch = { entries, lastSeq: written.length + count, turns: [], changed };
        expect(await store.log.append(session, batch)).toBe(true);
        written.push(...entries);
      }
      return { session, written, append };
    },
    async logOf(id) {
      const { key, head } = await store.sessions.get(id);
      const entries = [];
      for await (const page of store.log.pages(key, 1, head)) entries.push(...page.entries);
      return entries;
    },
    /** The files as kill -9 would leave them now. */
    crash() {
      const copy = scratch();
      for (const file of ["gateway.db", "gateway.db-wal"]) cpSync(join(folder, file), join(copy, file));
      return open(copy);
    },
  };
}

test("logs read back whole, also after a crash, wherever compactions fall among the appends", async () => {
  const append = fc.record({
    count: fc.integer({ min: 1, max: 60 }),
    changed: fc.option(fc.constant("summary"), { nil: undefined, freq: 2 }),
    compacts: fc.boolean(),
  });
  const plans = fc.array(fc.array(append, { maxLength: 12 }), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(plans, async (sessions) => {
    const first = open();
    const compactions = [];
    const logs = await Promise.all(
      sessions.map(async (plan, index) => {
        const { written, append } = await first.writer(`s${index}`);
        for (const { count, changed, compacts } of plan) {
          if (compacts) compactions.push(first.db.appender.compactAll());
          await append(count, { changed });
          expect(await first.logOf(`s${index}`)).toEqual(written);
        }
        return written;
      }),
    );
    const second = first.crash();
    const read = () => Promise.all(logs.map((_, index) => second.logOf(`s${index}`)));
    expect(await read()).toEqual(logs);
    await second.db.appender.compactAll();
    expect(await read()).toEqual(logs);
    await Promise.all(compactions);
    await Promise.all([first.db.close(), second.db.close()]);
  });
  await fc.assert(property, { seed: 1, numRuns: 15 });
});

test("many sessions' chunks share a row, and soon leave the journal for a row each", async () => {
  const { db, writer } = open();
  const writers = await Promise.all(["a", "b", "c"].map(writer));
  for (let round = 0; round < 2; round++) await Promise.all(writers.map(({ append }) => append(1)));
  expect(await db.read(sql`select 1 from journal`)).toHaveLength(2);
  await until(async () => expect(await db.read(sql`select 1 from journal`)).toEqual([]));
  expect(await db.read(sql`select last_seq from log`)).toEqual(Array(3).fill({ last_seq: 2 }));
});

test("a deleted session's chunks do not come back from the journal", async () => {
  const first = open();
  const { session, append } = await first.writer("session");
  await append(3);
  await first.store.sessions.delete(session.key);
  for (const { db } of [first.crash(), first]) {
    await db.appender.compactAll();
    expect(await db.read(sql`select 1 from log union all select 1 from journal`)).toEqual([]);
  }
});

test("the write-ahead file stays short under writes that never pause", async () => {
  const { folder, writer, logOf } = open();
  const { written, append } = await writer("session");
  let longest = 0;
  for (let batch = 0; batch < 400; batch++) {
    await append(1, { width: 100_000 });
    longest = Math.max(longest, statSync(join(folder, "gateway.db-wal")).size);
  }
  expect(longest).toBeLessThan(9 * MB);
  expect(await logOf("session")).toEqual(written);
});
