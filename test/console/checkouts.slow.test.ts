import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { CHROMIUM } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
import {
  becomes,
  button,
  messageBox,
  openConsole,
  send,
  shows,
  tab,
  turn,
  visit,
} from "../support/clients/console.ts";
import { scripted } from "../support/gateway.ts";
import { TOKENS } from "../support/users.ts";

const paths = (page) => () => page.locator(".changed .path").allInnerTexts();
const changed = (page, path) => page.locator(".changed", { has: page.locator(".path", { hasText: path }) });

async function downloaded(page, name) {
  const [saved] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return readFileSync(await saved.path());
}

describe.skipIf(!CHROMIUM)("a checkout in the console", () => {
  test("is made from a ref with its progress shown, and a failure or a cancel keeps the message", async () => {
    const setup = "echo resolving packages; until [ -e ready ]; do sleep 0.05; done";
    const { gateway, remote } = await withRepository({ app: { setup } });
    remote.commit({ ready: "" }, "next");
    const page = await openConsole(gateway);
    await page.getByLabel("Repository").selectOption("app");
    await send(page, "my task");
    await shows(page.locator(".progress"), "Setting up app…");
    await shows(page.locator(".progress"), "resolving packages");
    await button(page, "Cancel").click();
    await becomes(() => messageBox(page).inputValue(), "my task");

    await page.getByLabel("Ref").fill("nowhere");
    await button(page, "Send").click();
    await shows(page.getByRole("alert"), "nowhere");
    await page.getByLabel("Ref").fill("next");
    await button(page, "Send").click();
    await shows(turn(page, 1).locator(".markdown"), "my task");
    await shows(page.locator(".session > header"), "app at next");
    expect((await (await gateway.fetch("/v2/sessions")).json()).sessions).toHaveLength(1);
  });

  test("shows odd, binary and huge changes, gives the patch, and undoes and redoes a turn", async () => {
    const { gateway, open } = await withRepository();
    const session = await open();
    await session.shell(
      `printf 'one\\nTWO\\n' > a.txt; echo hi > 'né "w" 1.txt'; printf 'a\\0b' > bin; echo s > .env`,
    );
    await session.shell("mv src/b.txt c.txt; rm .gitignore");
    const page = await openConsole(gateway, { route: `sessions/${session.id}` });
    await page.getByRole("link", { name: "Changes of turn 1" }).click();
    await becomes(paths(page), ["a.txt", "bin", 'né "w" 1.txt']);
    await becomes(() => page.locator("tr.added .line").allInnerTexts(), ["TWO", "hi"]);
    await shows(changed(page, "bin"), "binary");
    await page.getByText("1 sensitive file").waitFor();
    expect(await downloaded(page, "Download the patch")).toEqual(await session.patch("?turn=1"));

    await page.getByLabel("Changes of", { exact: true }).selectOption("");
    const all = [".gitignore", "a.txt", "bin", "src/b.txt → c.txt", 'né "w" 1.txt'];
    await becomes(paths(page), all);
    await changed(page, ".gitignore").getByRole("button").click();
    await shows(changed(page, ".gitignore").locator("tr.removed"), "build/");
    await button(page, "Undo turn 2").click();
    await becomes(paths(page), ["a.txt", "bin", 'né "w" 1.txt']);
    writeFileSync(join(session.cwd, "mine.txt"), "");
    // The list's first answer is from before the redo, and never arrives.
    const isAsked = page.waitForRequest(/\/changes/);
    await page.route(/\/changes/, () => {}, { times: 1 });
    await page.reload();
    await isAsked;
    await button(page, "Redo").click();
    await becomes(paths(page), all.toSpliced(4, 0, "mine.txt"));
    await button(page, "Redo").waitFor({ state: "hidden" });
    rmSync(join(session.cwd, "mine.txt"));

    await session.shell("seq 300000 > huge.txt");
    await changed(page, "huge.txt").getByRole("button").waitFor();
    await page.reload();
    await becomes(() => page.locator(".changed > [aria-expanded=false]").count(), 6);
    for (const [path, text] of Object.entries({ "huge.txt": "too large to show", "a.txt": "TWO" })) {
      await changed(page, path).getByRole("button").click();
      await shows(changed(page, path), text);
    }

    await button(page, "Push…").click();
    await page.getByLabel("Branch").fill("main");
    await page.getByLabel("Push without the work").check();
    await button(page, "Push").click();
    await tab(page, "Chat");
    await tab(page, "Changes");
    await shows(page.getByRole("alert"), "pushBranches");
    expect(await page.getByLabel("Branch").inputValue()).toBe("main");
  });

  test("is reviewed with its commits, left-out work and verify, and only what was read is pushed", async () => {
    const verify = "until [ ! -e hang ]; do sleep 0.05; done; echo 3 tests; grep -q fixed a.txt";
    const { gateway, remote, open } = await withRepository({ app: { verify } });
    const session = await open();
    await session.shell("echo fixed > a.txt; git commit -qam '<b>Fix</b> it'; git init -q web; touch web/x");
    const page = await openConsole(gateway, { route: `sessions/${session.id}/changes` });
    const review = page.getByLabel("Review");
    await shows(review, "1 commit to push");
    await shows(review, "<b>Fix</b> it");
    await shows(page.getByLabel("Left out", { exact: true }), "web is a git repository of its own");
    await button(page, "Verify").click();
    await button(review, "Verify passed").click();
    await shows(review, "3 tests");

    await button(page, "Push…").click();
    expect(await button(page, "Push").isDisabled()).toBe(true);
    await page.getByLabel("Push without the work").check();
    await session.upload("hang", "");
    await button(page, "Push").click();
    await shows(page.getByRole("alert"), "nothing was pushed");
    await becomes(paths(page), ["a.txt", "hang"]);
    await shows(review, "Verify passed, but the files have changed since");
    expect(remote.git("branch", "--list", "agents/*")).toBe("");

    await button(page, "Verify").click();
    await becomes(async () => (await session.json("")).state, "running");
    await button(page, "Cancel").click();
    await page.getByText("Verifying…").waitFor({ state: "hidden" });
    await page.getByLabel("Push without the work").check();
    await button(page, "Push").click();
    await shows(review, `to ${session.checkout.branch}`);
    expect(remote.git("diff", "--name-only", `main...${session.checkout.branch}`)).toBe("a.txt\nhang");

    await session.upload("a.txt", "by hand");
    await button(page, "Undo turn 1").click();
    await shows(page.locator(".page .clash"), "a.txt stays as it is");
  });

  test("has files that its owner browses, downloads and uploads, and an admin only reads", async () => {
    const { gateway, open } = await withRepository({ auth: { tokens: [TOKENS[1], TOKENS[0]] } });
    const session = await open();
    const page = await openConsole(gateway, { route: `sessions/${session.id}`, token: "owner" });
    const link = (name) => page.getByRole("link", { name, exact: true });
    await tab(page, "Files");
    await link("src").click();
    await link("b.txt").click();
    await shows(page.locator(".page pre"), "bee");
    await page.goBack();
    await button(page, "Upload").waitFor();

    const [name, buffer] = ["100% #1?.bin", Buffer.of(0, 255, 10)];
    await page
      .locator(".page input[type=file]")
      .setInputFiles({ name, mimeType: "application/json", buffer });
    expect(await downloaded(page, `Download ${name}`)).toEqual(buffer);
    expect(readFileSync(join(session.cwd, "src", name))).toEqual(buffer);
    await link(name).click();
    await page.getByText("This file is binary").waitFor();

    const admin = await openConsole(gateway, { route: `sessions/${session.id}/changes`, token: "ops" });
    await becomes(paths(admin), [`src/${name}`]);
    expect(await admin.getByRole("button", { name: /Push|Undo|Verify/ }).count()).toBe(0);
  });

  test("is compared on a page whose address an admin can open too", async () => {
    const { gateway } = await withRepository({ auth: { tokens: [TOKENS[1], TOKENS[0]] } });
    const json = { prompt: "an answer", repository: "app" };
    const { id } = await (await gateway.fetch("/v2/runs", { token: "owner", json })).json();
    const page = await openConsole(gateway, { route: `compare?runs=${id}`, token: "ops" });
    await shows(page.locator(".column .markdown"), "an answer");
    expect(await page.getByRole("alert").count()).toBe(0);
  });

  test("is given to each compared agent, on a page that outlasts Back, a reload and a second prompt", async () => {
    const agents = {
      sound: scripted({ env: { WORD: "right" } }),
      faulty: scripted({ env: { WORD: "wrong" } }),
    };
    const prices = { small: { input: 1000, output: 0 } };
    const { gateway } = await withRepository({
      agents,
      prices,
      app: { verify: "cat a.txt; grep -q right a.txt" },
    });
    const flag = join(gateway.folder, "go");
    const page = await openConsole(gateway, { route: "compare" });
    const column = (prompt, name) =>
      page.getByLabel(`Prompt ${prompt}`).getByRole("region", { name, exact: true });
    await page.getByLabel("Repository").selectOption("app");
    const result = { stopReason: "end_turn", usage: { inputTokens: 250, outputTokens: 0 } };
    await send(page, script(["shell", "echo $WORD > a.txt"], ["waitForFile", flag], ["result", result]));
    await shows(column(1, "sound"), "Working…");
    await send(page, "a second thought");
    await shows(column(2, "faulty").locator(".markdown"), "a second thought");
    // Not a click, since the second prompt's answers are still moving the link.
    await column(1, "sound").getByLabel("Go on in its session").press("Enter");
    await page.getByLabel("Conversation").waitFor();
    await page.goBack();
    await page.reload();
    await shows(column(1, "sound"), "Working…");

    writeFileSync(flag, "");
    for (const [name, verdict] of Object.entries({ sound: "passed", faulty: "failed" })) {
      await shows(column(1, name).locator(".figures"), verdict);
      const [, files, time, cost] = await column(1, name).locator("dd").allInnerTexts();
      expect([files, time, cost]).toEqual(["1 file", expect.stringMatching(/\d m?s$/), "$0.25"]);
    }
    await column(1, "faulty").getByRole("link", { name: "1 file" }).click();
    await becomes(() => page.locator("tr.added .line").allInnerTexts(), ["wrong"]);

    await visit(page, "Usage");
    await page.getByLabel("Group").selectOption("agent");
    // An admin also sees what the agents of earlier tests spent.
    const rows = page.locator("tr", { has: page.locator(".lead", { hasText: /\b(sound|faulty)\b/ }) });
    await becomes(() => rows.locator("[data-heading=Cost]").allInnerTexts(), ["$0.25", "$0.25"]);
  });
});
