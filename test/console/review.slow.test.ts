import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Deferred } from "../../client/waiting.ts";
import { withRepository } from "../support/checkouts.ts";
import { CHROMIUM } from "../support/clients/browser.ts";
import {
  becomes,
  button,
  link,
  messageBox,
  openConsole,
  send,
  shows,
  tab,
} from "../support/clients/console.ts";
import { until } from "../support/gateway.ts";
import { TOKENS } from "../support/users.ts";

describe.skipIf(!CHROMIUM)("reviewing in the console", () => {
  test("shows no change as two equal lines, and marks nothing in a file whose lines all end in CRLF", async () => {
    const files = { a: "same\n", b: "same\n", c: "same\n", d: "same\n", e: "old\r\nkept\r\n" };
    const { gateway, open } = await withRepository({ files });
    const session = await open();
    const changed = { a: "same\r\n", b: "same", c: "same \n", d: "\ufeffsame\n", e: "new\r\nkept\r\n" };
    for (const [name, text] of Object.entries(changed)) await session.upload(name, text);
    const page = await openConsole(gateway, { route: `sessions/${session.id}/changes` });
    const marks = () =>
      page
        .locator(".diff")
        .evaluateAll((all) =>
          all.map((diff) => [...diff.querySelectorAll(".badge")].map((mark) => mark.textContent)),
        );
    await becomes(marks, [["LF", "CRLF"], ["no final newline"], ["trailing space"], ["U+FEFF"], []]);
  });

  test("gathers line comments in the message, and keeps an unfinished one through a reload", async () => {
    const { gateway, open } = await withRepository();
    const session = await open();
    await session.shell("printf 'one\\nTWO\\n' > a.txt");
    const page = await openConsole(gateway, { route: `sessions/${session.id}/changes` });
    const comment = page.getByLabel("Comment", { exact: true });
    await button(page, "Comment on the removed line 2 of a.txt").click();
    await comment.fill("Keep");
    await page.reload();
    await page.locator("textarea:focus").and(comment).waitFor();
    await page.keyboard.type(" this");
    await button(page, "Add to my message").click();
    await button(page, "Comment on line 1 of a.txt").click();
    await page.keyboard.type("And this");
    await button(page, "Add to my message").click();
    await link(page, "Read and send it").click();
    expect(await messageBox(page).inputValue()).toBe(
      "On the removed line 2 of a.txt:\n> two\n\nKeep this\n\nOn line 1 of a.txt:\n> one\n\nAnd this",
    );
  });

  test("keeps a comment with its line's old text when a turn moves that, and a commit message behind other pages", async () => {
    const { gateway, open } = await withRepository();
    const session = await open();
    await session.shell("printf 'one\\nTWO\\n' > a.txt");
    const page = await openConsole(gateway, { route: `sessions/${session.id}/changes` });
    await button(page, "Comment on line 2 of a.txt").click();
    await page.keyboard.type("Delete this line");
    await session.shell("sed -i '1i zero' a.txt");
    await button(page.getByLabel("Unfinished comment"), "Add to my message").click();
    await button(page, "Push…").click();
    await page.getByLabel("Commit message").fill("My own words");
    await page.reload();
    await button(page, "Push…").click();
    expect(await page.getByLabel("Commit message").inputValue()).toBe("My own words");
    await tab(page, "Chat");
    expect(await messageBox(page).inputValue()).toBe("On line 2 of a.txt:\n> TWO\n\nDelete this line");
  });

  test("cancels a push that hangs, also one from before a reload", async () => {
    const { gateway, remote, open } = await withRepository();
    const session = await open();
    await session.shell("echo new > a.txt");
    const hold = new Deferred();
    Object.assign(remote, { hold: hold.promise, holds: "receive-pack" });
    const pushesHang = (count) =>
      until(() =>
        expect(remote.requests.filter((each) => each.includes("receive-pack"))).toHaveLength(count),
      );
    const page = await openConsole(gateway, { route: `sessions/${session.id}/changes` });
    await button(page, "Push…").click();
    await button(page, "Push").click();
    await pushesHang(1);
    await button(page, "Cancel").click();
    await shows(page.getByRole("alert"), "The push was cancelled");

    await button(page, "Push").click();
    await pushesHang(2);
    await page.reload();
    await button(page, "Push…").click();
    await button(page, "Push").click();
    await button(page, "Cancel what is at work").click();
    await page.getByRole("alert").waitFor({ state: "hidden" });
    await becomes(async () => (await session.upload("a.txt", "new\n")).status, 204);
    hold.resolve();
    await button(page, "Push").click();
    await shows(page.getByLabel("Review"), `to ${session.checkout.branch}`);
  });

  test("asks before an upload replaces a file that is newer than the list, and names each file that is refused", async () => {
    const { gateway, open } = await withRepository();
    const session = await open();
    const page = await openConsole(gateway, { route: `sessions/${session.id}/files` });
    const upload = (...names) =>
      page
        .locator(".page input[type=file]")
        .setInputFiles(names.map((name) => ({ name, mimeType: "text/plain", buffer: Buffer.from("mine") })));
    await link(page, "a.txt").waitFor();
    writeFileSync(join(session.cwd, "late.txt"), "the agent's");
    const asked = [];
    page.on("dialog", (dialog) => (asked.push(dialog.message()) === 1 ? dialog.dismiss() : dialog.accept()));

    await upload("late.txt", ".env", "last.txt");
    await link(page, "last.txt").waitFor();
    await shows(page.getByRole("alert"), ".env was not uploaded.");
    expect(asked).toEqual(["Replace late.txt?"]);
    expect(session.read("late.txt")).toBe("the agent's");
    await upload("late.txt");
    await becomes(() => session.read("late.txt"), "mine");
  });

  test("shows images in Files, and an SVG runs and fetches nothing", async () => {
    const { gateway, open } = await withRepository();
    const session = await open();
    const probe = `${gateway.url}/from-the-image`;
    const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20"><script>fetch("${probe}")</script><image href="${probe}"/></svg>`;
    await session.upload(
      "shot.PNG",
      readFileSync(join(import.meta.dirname, "../../docs/images/console.png")),
    );
    await session.upload("logo.svg", svg);
    await session.upload("pointer.png", "version 1");
    const page = await openConsole(gateway, { route: `sessions/${session.id}/files` });
    const requested = [];
    page.on("request", (request) => requested.push(request.url()));
    const widthOf = (name) => page.getByRole("img", { name }).evaluate((image) => image.naturalWidth);
    await link(page, "shot.PNG").click();
    await until(async () => expect(await widthOf("shot.PNG")).toBeGreaterThan(1000));
    await page.goBack();
    await link(page, "logo.svg").click();
    await becomes(() => widthOf("logo.svg"), 30);
    await page.goBack();
    await link(page, "pointer.png").click();
    await shows(page.locator(".page pre"), "version 1");
    expect(requested).not.toContain(probe);
  });

  test("is open to a viewer, who can only read, until the owner takes that back", async () => {
    const { gateway, open } = await withRepository({ auth: { tokens: [TOKENS[1], TOKENS[2]] } });
    const session = await open();
    await session.shell("echo new > a.txt");
    const page = await openConsole(gateway, { route: `sessions/${session.id}`, token: "owner" });
    await button(page, "Share").click();
    await page.keyboard.type("nobody\n");
    await shows(page.getByRole("alert"), 'There is no user "nobody"');
    expect(await page.getByLabel("User", { exact: true }).inputValue()).toBe("nobody");
    const everyone = page.getByLabel("Everyone who may use app");
    await everyone.click();
    await becomes(() => everyone.isChecked(), true);
    await page.keyboard.press("Escape");

    const viewer = await openConsole(gateway, { route: `sessions/${session.id}/changes`, token: "stranger" });
    await shows(viewer.locator(".diff"), "new");
    expect(await viewer.getByLabel("Views").getByRole("link").allInnerTexts()).toEqual(["Chat", "Changes"]);
    expect(await viewer.getByRole("button", { name: /Comment|Push|Undo|Share|Delete/ }).count()).toBe(0);
    await send(page, JSON.stringify([["shell", "echo newer > a.txt", session.cwd]]));
    await shows(viewer.locator(".diff"), "newer");

    await tab(viewer, "Chat");
    await button(page, "Shared").click();
    await everyone.click();
    await viewer.getByText("There is no such session").waitFor();
  });
});
