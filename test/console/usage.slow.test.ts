import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { storeOn } from "../../src/store/store.ts";
import { CHROMIUM, openPage } from "../support/clients/browser.ts";
import { becomes, button, PHONE, shows } from "../support/clients/console.ts";
import { scratch, serve } from "../support/gateway.ts";

/** A Wednesday in UTC, and already Thursday where the browser is. */
const NOW = "2024-03-13T20:00:00Z";
/** Each call has its own digit of the total, and lies at the edge of a period. */
const CALLS = {
  "2024-01-31T23:59:59Z": 1,
  "2024-02-01T00:00:00Z": 10,
  "2024-02-29T23:59:59Z": 100,
  "2024-03-03T23:59:59Z": 1000,
  "2024-03-04T00:00:00Z": 10_000,
  "2024-03-10T23:59:59Z": 100_000,
  "2024-03-11T00:00:00Z": 1_000_000,
  "2024-03-13T00:00:00Z": 10_000_000,
};

/** A gateway cannot be made to spend in the past, so its database is filled before it starts. */
async function serveWithPast() {
  const folder = scratch();
  mkdirSync(join(folder, "data"), { mode: 0o700 });
  const store = storeOn(new SqliteDatabase(join(folder, "data")));
  const call = { user: "local", agent: "coder", model: "small", usd: 1 };
  const counts = { outputTokens: 0, cachedTokens: 0, cacheWriteTokens: 0, reasoningTokens: 0 };
  for (const [time, inputTokens] of Object.entries(CALLS))
    await store.usage.add({ ...call, ...counts, id: time, at: Date.parse(time), inputTokens });
  const pullRequest = { remote: "app", url: "", repository: "app", owner: "local", agent: "coder" };
  const times = { openedAt: Date.parse("2024-03-05"), chargedSince: 0, endedAt: null };
  for (const [number, state] of ["merged", "merged", "closed"].entries())
    await store.pullRequests.save({
      ...pullRequest,
      ...times,
      sessionId: "gone",
      number,
      state,
      usd: number + 1,
    });
  await store.db.close();
  return serve({}, { folder });
}

describe.skipIf(!CHROMIUM)("usage in the console", () => {
  test("goes by the calendar of the budgets, with exact counts and each agent's pull requests", async () => {
    const gateway = await serveWithPast();
    const page = await openPage({ ...PHONE, timezoneId: "Pacific/Auckland" });
    await page.clock.setFixedTime(NOW);
    await page.goto(`${gateway.url}/ui/#/usage?days=7`);
    const total = () => page.getByLabel("Spend").locator("dd").nth(1).innerText();
    await becomes(total, "11,100,000");
    const totals = {
      Today: "10,000,000",
      "This week": "11,000,000",
      "This month": "11,111,000",
      "Last month": "110",
      "Last week": "110,000",
    };
    for (const [label, tokens] of Object.entries(totals)) {
      await page.getByLabel("Period").selectOption({ label });
      await becomes(total, tokens);
    }

    await page.reload();
    await shows(page.getByRole("row", { name: "local" }), "110,000");
    await button(page, "Each day").click();
    await shows(page.getByRole("row", { name: "Mar 10" }), "100,000");
    const pullRequests = page.getByRole("region", { name: "Pull requests" });
    await becomes(() => pullRequests.locator("td").allInnerTexts(), ["coder", "3", "2", "$6.00", "$1.50"]);
    expect(await page.locator("main").evaluate((it) => it.scrollWidth - it.clientWidth)).toBe(0);
    await page.getByLabel("Period").selectOption({ label: "This week" });
    await pullRequests.waitFor({ state: "detached" });
  });
});
