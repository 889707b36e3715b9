import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { button, openConsole, PHONE, shows, visit } from "../support/clients/console.ts";
import { listTokens, makeToken } from "../support/tokens.ts";
import { serveUsers, sharedUsers } from "../support/users.ts";

describe.skipIf(!CHROMIUM)("tokens in the console", () => {
  test("the Tokens page shows a token once, and an admin sees its use and revokes it", async () => {
    const gateway = await serveUsers();
    const page = await openConsole(gateway, { route: "tokens", token: "owner" });
    await page.getByText("No tokens yet").waitFor();
    await page.getByLabel("Name").fill("<b>laptop</b>");
    await page.getByLabel("Expires in").selectOption("7 days");
    await button(page, "Create token").click();
    const token = await page.getByLabel("New token").locator("pre").first().innerText();
    await shows(page.getByRole("row", { name: "laptop" }), "never");
    expect(await (await gateway.fetch("/v2/me", { token })).json()).toMatchObject({ name: "owner" });
    await visit(page, "Agents");
    await visit(page, "Tokens");
    await button(page, "Create token").waitFor();
    expect(await page.content()).not.toContain(token);

    const admin = await openConsole(gateway, { route: "tokens", token: "ops" });
    const row = admin.getByRole("row", { name: "<b>laptop</b>" });
    await shows(row, "owner");
    expect(await row.innerText()).not.toContain("never");
    const expiry = Date.parse(await row.locator("time").last().getAttribute("datetime"));
    expect(Math.round((expiry - Date.now()) / 86_400_000)).toBe(7);
    admin.on("dialog", (dialog) => dialog.accept());
    await row.getByRole("button").click();
    await admin.getByText("No tokens yet").waitFor();
    expect((await gateway.fetch("/v2/me", { token })).status).toBe(401);
  });

  test("each failed revocation is shown in its row, whatever failed before", async () => {
    const gateway = await sharedUsers();
    for (const name of ["laptop", "nightly"]) await makeToken(gateway, "owner", { name });
    const page = await openConsole(gateway, { route: "tokens", token: "owner" });
    page.on("dialog", (dialog) => dialog.accept());
    await page.getByLabel("Name").fill(" ");
    await button(page, "Create token").click();
    await shows(page.getByRole("alert"), "one line");

    await page.route("**/v2/tokens/*", (route) => route.fulfill({ status: 502 }), { times: 2 });
    for (const name of ["laptop", "nightly"]) await button(page, `Revoke ${name}`).click();
    for (const name of ["laptop", "nightly"])
      await shows(
        page.getByRole("row", { name }).getByRole("alert"),
        "Not revoked. The gateway answered HTTP 502",
      );
    await button(page, "Revoke laptop").click();
    await page.getByRole("row", { name: "laptop" }).waitFor({ state: "detached" });
    expect(await page.getByRole("alert").count()).toBe(1);
  });

  test("a new token's secret comes into sight on a small screen", async () => {
    const gateway = await sharedUsers();
    for (const name of ["a", "b", "c", "d"]) await makeToken(gateway, "owner", { name });
    const sideways = { ...PHONE, viewport: { width: 740, height: 360 } };
    const page = await openConsole(gateway, { route: "tokens", token: "owner", ...sideways });
    await page.getByLabel("Name").fill("laptop");
    await button(page, "Revoke d").waitFor();
    await button(page, "Create token").evaluate((it) => it.scrollIntoView());
    await button(page, "Create token").click();
    const { y } = await page.getByLabel("New token").locator("pre").first().boundingBox();
    expect(y).toBeGreaterThan((await page.locator("main").boundingBox()).y);
  });

  test("a double click makes one token, and does not put its secret away", async () => {
    const gateway = await sharedUsers();
    const page = await openConsole(gateway, { route: "tokens", token: "owner", ...PHONE });
    await page.getByLabel("Name").fill("laptop");
    let posts = 0;
    page.on("request", (request) => request.method() === "POST" && posts++);
    // Both clicks come before the page is drawn again, as on a busy machine.
    await button(page, "Create token").evaluate((it) => [it.click(), it.click()]);
    await button(page, "Done").dispatchEvent("click", { detail: 2 });
    await page.getByRole("row", { name: "laptop" }).waitFor();
    expect(await page.getByLabel("New token").count()).toBe(1);
    expect([posts, (await listTokens(gateway, "owner")).length]).toEqual([1, 1]);
  });
});
