import { describe, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { connect, script } from "../support/clients/client.ts";
import { button, openConsole, send, shows } from "../support/clients/console.ts";
import { sharedUsers } from "../support/users.ts";

describe.skipIf(!CHROMIUM)("an error in the console", () => {
  test("gives a time in the reader's own zone", async () => {
    const gateway = await sharedUsers({}, { budget: { tokens: 1000, per: "month" } });
    const client = await connect(gateway, { token: "owner" });
    const id = await client.newSession();
    const usage = { inputTokens: 1500, outputTokens: 0 };
    await client.prompt(id, script(["result", { stopReason: "end_turn", usage }]));
    const reader = { timezoneId: "Asia/Kolkata", locale: "en-US" };
    const page = await openConsole(gateway, { route: `sessions/${id}`, token: "owner", ...reader });
    await send(page, "more");
    await shows(page.getByRole("alert"), "Your budget of 1,000 tokens a month is spent");
    await shows(page.getByRole("alert").locator("time"), "5:30");
  });

  test("names a field and a size as a person would", async () => {
    const page = await openConsole(await sharedUsers(), { route: "tokens", token: "owner" });
    // The form lets neither through, so they are put in on the way.
    for (const [name, expected] of [
      ["two\nlines", 'Correct "name": write one line of 1 to 100 characters.'],
      ["x".repeat(2 ** 25), "up to 32 MB"],
    ]) {
      await page.route("**/v2/tokens", (route) =>
        route.continue(route.request().method() === "POST" ? { postData: JSON.stringify({ name }) } : {}),
      );
      await page.getByLabel("Name").fill("editor");
      await button(page, "Create token").click();
      await shows(page.getByRole("alert"), expected);
    }
  });
});
