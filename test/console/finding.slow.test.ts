import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { choose, connect, script } from "../support/clients/client.ts";
import { becomes, button, openConsole, shows, turn, visit } from "../support/clients/console.ts";
import { scripted } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const agents = { scripted: scripted({ pool: { sessionsPerProcess: 64 } }) };
const leads = (page) => () => page.locator("td.lead > a, td.lead bdi").allInnerTexts();

describe.skipIf(!CHROMIUM)("finding things in the console", () => {
  test("sessions are found by part of a title or a name, and Back returns to the same place", async () => {
    const gateway = await sharedUsers({ agents });
    const [owner, stranger] = await Promise.all(
      ["owner", "stranger"].map((token) => connect(gateway, { token })),
    );
    await stranger.prompt(await stranger.newSession(), "task of another");
    for (let number = 1; number <= 55; number++)
      await owner.prompt(await owner.newSession(), `task ${number}`);
    const page = await openConsole(gateway, { route: "sessions", token: "ops" });
    const searches = [];
    page.on("request", (request) => searches.push(new URL(request.url()).searchParams.get("userContains")));

    // The keys come from within the page, so a busy machine puts no pause between them.
    await page.getByLabel("Filter by user").evaluate((field) => {
      field.focus();
      for (const key of "Stran") document.execCommand("insertText", false, key);
    });
    await becomes(leads(page), ["task of another"]);
    expect([...new Set(searches.filter(Boolean))]).toEqual(["Stran"]);
    await page.getByLabel("Filter by user").fill("own");
    await page.getByLabel("Search by title").fill("TASK 55");
    await becomes(leads(page), ["task 55"]);

    await page.getByLabel("Search by title").fill("task");
    await button(page, "Show more").click();
    const link = page.getByRole("link", { name: "task 2", exact: true });
    await link.scrollIntoViewIfNeeded();
    const place = await link.boundingBox();
    await link.click();
    await turn(page, 1).waitFor();
    await page.goBack();
    await becomes(() => link.boundingBox(), place);
    expect(await page.getByLabel("Search by title").inputValue()).toBe("task");
    expect(await page.getByLabel("Filter by user").inputValue()).toBe("own");

    await visit(page, "Agents");
    await visit(page, "Sessions");
    await button(page, "Show more").waitFor();
    await page.route(/cursor=/, (route) =>
      route.fulfill({ status: 429, json: { detail: "Too many requests." } }),
    );
    await button(page, "Show more").click();
    await shows(page.getByRole("alert"), "Too many requests.");
  });

  test("the audit is filtered by day and session, and stays readable and open as records arrive", async () => {
    const name = "user-123e4567-e89b-12d3-a456-426614174000";
    const gateway = await sharedGateway({ agents, auth: { tokens: [TOKENS[0], { name, token: "long" }] } });
    const client = await connect(gateway, {
      token: "long",
      handlers: { requestPermission: choose("allow_once") },
    });
    const [one, other] = [await client.newSession(), await client.newSession()];
    const ask = (id, title) => client.prompt(id, script(["permission", { title }]));
    await ask(one, "first");
    await ask(other, "elsewhere");
    const viewport = { width: 1100, height: 700 };
    const page = await openConsole(gateway, { route: "audit", token: "ops", viewport, timezoneId: "UTC" });
    await page.getByLabel("Filter by decision").selectOption("allow");
    await page.getByLabel("Filter by session").fill(one);
    await becomes(leads(page), ["first"]);
    expect((await page.locator("td.lead").boundingBox()).width).toBeGreaterThan(200);

    await page.locator("td.lead .fold > button").click();
    await ask(one, "second");
    await page.evaluate(() => dispatchEvent(new Event("visibilitychange")));
    await becomes(leads(page), ["second", "first"]);
    expect(await page.locator("td.lead pre").innerText()).toContain('"first"');

    const day = (offset) => new Date(Date.now() + offset * 86_400_000).toISOString().slice(0, 10);
    await page.getByLabel("From").fill(day(1));
    await page.getByText("No record matches").waitFor();
    await page.getByLabel("From").fill(day(-1));
    await page.getByLabel("To", { exact: true }).fill(day(0));
    await becomes(leads(page), ["second", "first"]);
    await page.getByLabel("To", { exact: true }).fill(day(-2));
    await page.getByText("No record matches").waitFor();
  });

  test("a trace is searched as it is shown, and downloaded as it is now", async () => {
    const gateway = await sharedGateway({ agents: { traced: scripted({ trace: true }) } });
    const client = await connect(gateway);
    const id = await client.newSession();
    await client.prompt(id, "look in C:\\app");
    const page = await openConsole(gateway, { route: `sessions/${id}/trace` });
    const searches = {
      '"method": "session/prompt"': 1,
      "C:\\app": 2,
      "C:\\\\app": 2,
      "to agent session/prompt": 1,
      "D:\\app": 0,
    };
    for (const [text, count] of Object.entries(searches)) {
      await page.getByLabel("Search the trace").fill(text);
      await becomes(() => page.locator(".trace .fold").count(), count);
    }

    await client.prompt(id, "said later");
    const [saved] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
    expect(readFileSync(await saved.path(), "utf8")).toContain("said later");
    await page.route(/\/trace$/, (route) =>
      route.fulfill({ status: 429, json: { detail: "Too many requests." } }),
    );
    await button(page, "Refresh").click();
    await shows(page.getByRole("alert"), "Too many requests.");
  });
});
