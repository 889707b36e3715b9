import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { duration } from "../../console/parts/duration.ts";
import { withRepository } from "../support/checkouts.ts";
import { CHROMIUM } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
import { becomes, button, link, openConsole, send, shows, visit } from "../support/clients/console.ts";
import { listRuns, postRun, queueRun } from "../support/clients/runs.ts";
import { scratch, scripted } from "../support/gateway.ts";
import { serveUsers } from "../support/users.ts";

const untilThere = (file) => `until [ -e ${file} ] || [ ! -d $(dirname ${file}) ]; do sleep 0.05; done`;

describe.skipIf(!CHROMIUM)("runs in the console", () => {
  test("show a setup's last line and then all of its failure, and are tried again once", async () => {
    const folder = scratch();
    const [fail, mended] = [join(folder, "fail"), join(folder, "mended")];
    const setup = `[ ! -e ${mended} ] || exit 0; seq 3000; sleep 0.05; echo compiling; ${untilThere(fail)}; exit 4`;
    const { gateway } = await withRepository({ app: { setup } });
    const page = await openConsole(gateway, { route: "compare?repository=app&agents=scripted" });
    await send(page, "Build it");
    await shows(page.locator(".column"), "Setting up the project: compiling");
    await link(page, "Prompt 1").click();
    await shows(page.getByLabel("Steps"), "Setting up the project: compiling");

    writeFileSync(fail, "");
    await shows(page.getByRole("alert"), "status 4");
    expect((await page.locator(".column pre").innerText()).split("\n")).toHaveLength(3001);
    writeFileSync(mended, "");
    await button(page, "Try again").dblclick();
    await shows(page.locator(".verdict"), "no changes");
    expect((await listRuns(gateway)).runs.map(({ title }) => title)).toEqual(["Build it", "Build it"]);
  });

  test("are listed while queued or running, and are cancelled on their page", async () => {
    const { gateway } = await withRepository({
      agents: { scripted: scripted({ pool: { maxProcesses: 1 } }) },
    });
    const block = { type: "text", text: script(["waitForCancel"]) };
    for (const text of ["First", "Second"])
      await queueRun(gateway, { prompt: [{ type: "text", text }, block] });
    const page = await openConsole(gateway, { route: "runs?status=queued" });
    // The shared gateway also has the runs of earlier tests.
    const titles = () => page.locator(".lead > a", { hasText: /^(First|Second)$/ }).allInnerTexts();
    await becomes(titles, ["Second"]);
    await page.getByLabel("Filter by status").selectOption("running");
    await becomes(titles, ["First"]);

    await page.getByLabel("Filter by status").selectOption("");
    for (const title of ["Second", "First"]) {
      await link(page, title).click();
      await button(page, "Cancel").click();
      await shows(page.locator(".verdict"), "cancelled");
      await page.goBack();
    }

    // It never had a session, so only this removes its prompt.
    await link(page, "Second").click();
    page.on("dialog", (dialog) => dialog.accept());
    await button(page, "Delete the run").click();
    await becomes(titles, ["First"]);
  });

  test("mark the step that has failed, and say when they cannot tell whether a result still holds", async () => {
    const agents = { scripted: scripted(), broken: scripted({ env: { FAULT: "exit-at-start" } }) };
    const { gateway } = await withRepository({ agents, app: { verify: "true" } });
    const page = await openConsole(gateway);
    const marks = () =>
      page
        .locator(".steps > li")
        .evaluateAll((all) =>
          all.map((it) => `${it.querySelector(".grow").textContent}: ${it.querySelector("svg").ariaLabel}`),
        );
    const show = async (request) =>
      page.goto(`${gateway.url}/ui/#/runs/${(await postRun(gateway, request)).id}`);
    await show({ agents: ["broken"], prompt: "hello" });
    await becomes(marks, ["In the queue: Done", "Attempt 1: Failed"]);

    await page.route("**/changes", (route) => route.abort());
    const prompt = script(["shell", "echo new > a.txt"], ["result", { stopReason: "max_tokens" }]);
    await show({ agents: ["scripted"], repository: "app", prompt });
    await becomes(marks, [
      "In the queue: Done",
      "Checkout and setup: Done",
      "Attempt 1: Failed",
      "Verify passed: Done",
    ]);
    await shows(page.locator(".outcome"), "The files may have changed since this run");
  });

  test("count verify in their time, and link to no session that is deleted", async () => {
    const { gateway } = await withRepository({ app: { verify: "sleep 2" } });
    const { id, results } = await postRun(gateway, {
      agents: ["scripted"],
      repository: "app",
      prompt: script(["shell", "echo new > a.txt"]),
    });
    const page = await openConsole(gateway, { route: `runs/${id}` });
    const total = results[0].steps.reduce((sum, step) => sum + step.durationMs, 0);
    expect(total).toBeGreaterThan(results[0].durationMs);
    await shows(page.locator(".outcome"), duration(total));
    await link(page, "Open the chat").click();
    page.on("dialog", (dialog) => dialog.accept());
    await button(page, "Delete the session").click();
    await shows(page.locator(".page"), "No sessions yet");
    await page.goBack();
    await shows(page.locator(".column"), "Its session has been deleted");
    expect(await link(page, "Open the chat").count()).toBe(0);
  });

  test("of a schedule are fired by an admin, and its user sees its last and next time in their own zone", async () => {
    const weekly = {
      cron: "0 3 29 2 *",
      timezone: "UTC",
      user: "owner",
      prompt: script(["result", { stopReason: "refusal" }]),
    };
    const gateway = await serveUsers({ schedules: { weekly }, timeouts: { sweep: "50ms" } });
    const admin = await openConsole(gateway, { route: "runs/schedules", token: "ops" });
    await shows(admin.locator("[data-heading='Last run']"), "never");
    await button(admin, "Run now: weekly").click();
    await shows(admin.locator("[data-heading='Last run']"), "just now");

    const page = await openConsole(gateway, { token: "owner", timezoneId: "Asia/Tokyo", locale: "en-GB" });
    await visit(page, "Runs");
    await link(page, "Schedules").click();
    expect(await page.locator("[data-heading=Next]").innerText()).toMatch(/^29 Feb \d+, 12:00$/);
    expect(await button(page, "Run now: weekly").count()).toBe(0);
    await link(page, "weekly").click();
    await page.locator(".lead > a", { hasText: "refusal" }).click();
    await shows(page.getByRole("alert"), "stopped early, with the reason refusal");
  });

  test("that are compared name binary and renamed files, and stop saying passed once the files change", async () => {
    const { gateway } = await withRepository({ app: { verify: "grep -q one a.txt" } });
    const prompt = script(["shell", "printf 'a\\0b' > bin; mv src/b.txt c.txt"]);
    const { id, results } = await postRun(gateway, { repository: "app", prompt });
    const page = await openConsole(gateway, { route: `compare?runs=${id}` });
    const outcome = page.locator(".outcome");
    await shows(outcome, "passed");
    const files = (await outcome.locator("p.row").allInnerTexts()).map((text) => text.replace(/\s+/g, " "));
    expect(files).toEqual(["bin added binary", "src/b.txt → c.txt renamed"]);

    await postRun(gateway, {
      sessionId: results[0].sessionId,
      prompt: script(["shell", "echo broken > a.txt"]),
    });
    await shows(outcome, "The files have changed since this run");
    expect(await outcome.innerText()).not.toContain("passed");
  });
});
