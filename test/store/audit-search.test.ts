import { expect, onTestFinished, test } from "vitest";
import { searchAudit } from "../../src/store/audit-search.ts";
import { sql } from "../../src/store/sql.ts";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { AuditTable } from "../../src/store/tables/audit.ts";
import { scratch } from "../support/gateway.ts";

test("every search of a large audit finds all its records, and lets other work run meanwhile", async () => {
  const db = new SqliteDatabase(scratch());
  onTestFinished(() => db.close());
  // The rare records lie on both sides of the edges between slices.
  await db.write(sql`
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 40000),
      kinds as (select i, iif(i % 10000 in (0, 1), 'rare', 'usual') as kind from n)
    insert into audit (at, owner, agent, session_id, event, decision, details)
    select i, 'ann', kind, 'one', kind, kind, '{}' from kinds`);
  const audit = new AuditTable(db);
  const rare = [40000, 30001, 30000, 20001, 20000, 10001, 10000, 1];
  for (const [filter, expected] of [
    [{ decision: "rare" }, rare],
    [{ event: "rare", user: "ann" }, rare],
    [{ agent: "rare", sessionId: "one", user: "ann" }, rare],
    [{ userContains: "bob" }, []],
    [{ since: 40000 }, [40000]],
    [{ until: 3 }, [2, 1]],
  ]) {
    let rounds = 0;
    let next = setImmediate(function count() {
      rounds++;
      next = setImmediate(count);
    });
    const found = [];
    for (let page = {}; !page.records || page.nextCursor; found.push(...page.records))
      page = await audit.list({ ...filter, cursor: page.nextCursor, limit: 3 });
    clearImmediate(next);
    expect(found.map(({ at }) => at)).toEqual(expected);
    expect(rounds).toBeGreaterThan(10);
  }
});

test("a search of the details stops early in a large audit, and its cursor leads to the rest", async () => {
  const db = new SqliteDatabase(scratch());
  onTestFinished(() => db.close());
  await db.write(sql`
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 45000)
    insert into audit (at, owner, event, decision, details)
    select i, 'ann', 'network', 'allow', json_object('subject', json_object('host', iif(i < 4, 'rare', 'usual'))) from n`);
  const pages = [];
  for (let page = {}; !page.records || page.nextCursor; pages.push(page.records.map(({ at }) => at)))
    page = await searchAudit(
      new AuditTable(db),
      { hostContains: "rare", cursor: page.nextCursor, limit: 2 },
      [],
    );
  expect(pages).toEqual([[], [], [3, 2], [1]]);
});
