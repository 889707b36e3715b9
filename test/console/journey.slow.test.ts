import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import {
  becomes,
  button,
  idle,
  link,
  messageBox,
  openConsole,
  send,
  shows,
  tab,
  turn,
  visit,
} from "../support/clients/console.ts";
import { runWhen } from "../support/clients/runs.ts";
import { giteaProject, hasGitea } from "../support/forges/gitea.ts";
import { withForge } from "../support/forges/triggers.ts";
import { serve } from "../support/gateway.ts";

const VERIFY = "seq 1 200; grep -qx 'limit = 10' limits.conf || { echo 'the limit must be 10'; exit 3; }";

describe.skipIf(!CHROMIUM || !hasGitea)("a task in the console, on real Gitea", () => {
  test("a schedule's failed run is found, mended by a line comment, proposed, and shared", async () => {
    const { gateway, config, forge, agent } = await withForge(giteaProject(), {
      start: serve,
      triggers: null,
      app: { verify: VERIFY },
    });
    const nightly = {
      cron: "0 3 29 2 *",
      user: "robot",
      repositories: ["app"],
      prompt: "Set the limits",
      attempts: 2,
      pullRequest: true,
    };
    await gateway.reload({ ...config, schedules: { nightly } });
    agent.does("echo 'limit = 1' > limits.conf; echo I have set it.");
    const { runs } = await (
      await gateway.fetch("/v2/schedules/nightly/fire", { method: "POST", token: "ops" })
    ).json();
    await runWhen(gateway, runs[0].id, { state: "done" }, { token: "ops" });
    await gateway.fetch("/v2/runs", { token: "robot", json: { prompt: "Another task" } });

    // It is found, with why it failed.
    const page = await openConsole(gateway, { token: "robot" });
    await visit(page, "Runs");
    await link(page, "Another task").waitFor();
    await page.getByLabel("Filter by outcome").selectOption({ label: "any failure" });
    await becomes(() => page.locator(".lead > a").allInnerTexts(), ["Set the limits"]);
    await link(page, "Set the limits").click();
    const steps = page.getByLabel("Steps");
    const names = [
      "In the queue",
      "Checkout and setup",
      "Attempt 1",
      "Verify failed with status 3",
      "Attempt 2",
      "Verify failed with status 3",
    ];
    await becomes(() => steps.locator(".grow").allInnerTexts(), names);
    await steps.getByRole("button").first().click();
    const output = `${Array.from({ length: 200 }, (_, index) => index + 1).join("\n")}\nthe limit must be 10`;
    expect(await steps.locator("pre").allInnerTexts()).toEqual([output, output]);

    // A comment on a line becomes a prompt.
    await link(page, "Review the changes").click();
    agent.does("echo 'limit = 10' > limits.conf; echo It is ten now.");
    await button(page, "Comment on line 1 of limits.conf").click();
    await page.getByLabel("Comment", { exact: true }).fill("Make it ten");
    await button(page, "Send to the agent").click();
    await shows(turn(page, 3), "It is ten now.");
    expect(await agent.prompt(4)).toContain("On line 1 of limits.conf:\n> limit = 1\n\nMake it ten");
    await idle(page);

    // Its pull request is opened.
    await tab(page, "Changes");
    const review = page.getByLabel("Review");
    await button(page, "Verify").click();
    await shows(review, "Verify passed");
    await button(page, "Pull request…").click();
    await page.getByLabel("Title").fill("Raise the limit");
    await page.getByLabel("State").selectOption("Draft");
    await button(page, "Open the pull request").click();
    await shows(review, "open");
    const [pull] = await forge.pulls();
    expect(pull).toMatchObject({
      title: "Raise the limit",
      draft: true,
      body: expect.stringContaining("It is ten now."),
    });
    expect(forge.file(pull.branch, "limits.conf")).toBe("limit = 10");
    expect(await link(review, "Pull request #1").getAttribute("href")).toMatch(/\/pulls\/1$/);

    // It is shared, and the viewer watches a turn as it comes.
    await button(page, "Share").click();
    await page.getByLabel("User", { exact: true }).fill("member");
    await button(page, "Add").click();
    await shows(page.getByLabel("Viewers"), "member");
    await button(page, "Close").click();
    const viewer = await openConsole(gateway, { route: "sessions", token: "member" });
    await link(viewer, "Shared with me").click();
    await link(viewer, "Set the limits").click();
    await shows(turn(viewer, 3), "Make it ten");
    expect(await messageBox(viewer).count()).toBe(0);
    expect(await link(viewer, "Pull request #1").getAttribute("href")).toMatch(/\/pulls\/1$/);
    agent.does("echo '# in seconds' >> limits.conf; echo I have added a note.");
    await tab(page, "Chat");
    await send(page, "Say what it counts");
    await shows(turn(viewer, 4), "I have added a note.");
    await idle(page);

    // The pull request is updated, and then merged.
    await tab(page, "Changes");
    await shows(page.locator(".diff"), "# in seconds");
    await button(page, "Pull request…").click();
    await page.getByLabel("State").selectOption("Ready for review");
    await button(page, "Update the pull request").click();
    await page.getByRole("form").waitFor({ state: "hidden" });
    expect(await forge.pulls()).toMatchObject([{ title: "Raise the limit", draft: false }]);
    expect(forge.file(pull.branch, "limits.conf")).toContain("# in seconds");

    // The viewer goes on in a copy.
    await button(viewer, "Continue in my own copy").click();
    await shows(turn(viewer, 4), "The turns above were copied");
    await viewer.getByLabel("Mode", { exact: true }).selectOption("plan");
    await tab(viewer, "Changes");
    await shows(viewer.locator(".diff"), "# in seconds");
    expect(await viewer.getByLabel("Changes of").innerText()).toBe("The whole task");
    expect(await viewer.getByRole("button", { name: /Undo/ }).count()).toBe(0);
    await tab(viewer, "Chat");
    agent.does("cat limits.conf");
    await send(viewer, "What is there?");
    await shows(turn(viewer, 5), "limit = 10");
    await becomes(
      () => viewer.getByRole("link", { name: /Changes of turn/ }).allInnerTexts(),
      ["Changes of turn 5"],
    );
    expect(await turn(viewer, 5).innerText()).not.toContain("had lost");

    await forge.merge(pull);
    await shows(review, "merged");
  }, 120_000);
});
