import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { connect, script } from "../support/clients/client.ts";
import {
  becomes,
  button,
  idle,
  messageBox,
  openConsole,
  send,
  shows,
  startChat,
  turn,
  visit,
} from "../support/clients/console.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const attach = (page, name, buffer) =>
  page.locator("input[type=file]").setInputFiles({ name, mimeType: "image/png", buffer });
const picture = (page, type) => page.screenshot({ type, clip: { x: 0, y: 0, width: 30, height: 20 } });
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel);

describe.skipIf(!CHROMIUM)("what a person writes in the console", () => {
  test("reaches the agent as it was typed", async () => {
    const gateway = await sharedGateway();
    const page = await openConsole(gateway);
    const code = "    if x:\n        return 1\n";
    await startChat(page, "scripted", code);
    await send(page, script(["report"]));
    await shows(turn(page, 2), '"prompts":["');
    expect(await turn(page, 1).locator(".said").textContent()).toBe(code);
    const { turns } = await (await gateway.fetch(`/v2${new URL(page.url()).hash.slice(1)}/turns`)).json();
    const echo = turns[0].messages.find(
      ({ params }) => params.update?.sessionUpdate === "agent_message_chunk",
    );
    expect(echo.params.update.content.text).toBe(code);
  });

  test("outlasts a reload, another page and an empty session, with its images", async () => {
    const page = await openConsole(await sharedGateway());
    const isKept = async () => {
      await becomes(() => messageBox(page).inputValue(), "half a thought");
      await becomes(
        () => page.locator(".attached img").evaluateAll((all) => all.map((it) => it.naturalWidth)),
        [30],
      );
    };
    await attach(page, "shot.png", await picture(page, "png"));
    await page.getByAltText("Attachment").waitFor();
    await messageBox(page).fill("half a thought");
    await visit(page, "Agents");
    await visit(page, "New chat");
    await isKept();
    await page.reload();
    await isKept();
    await button(page, "open an empty session").click();
    await page.getByText("Nothing has been said yet").waitFor();
    await isKept();
    await page.reload();
    await isKept();
    await visit(page, "New chat");
    await becomes(() => messageBox(page).inputValue(), "");
  });

  test("keeps its image when a duplicate of the tab removes it", async () => {
    const page = await openConsole(await sharedGateway());
    await attach(page, "shot.png", await picture(page, "png"));
    await page.getByAltText("Attachment").waitFor();
    // As a duplicate does, this one starts with a copy of sessionStorage.
    const [twin] = await Promise.all([
      page.waitForEvent("popup"),
      page.evaluate(() => void open(location.href)),
    ]);
    await button(twin, "Remove the image").click();
    await twin.reload();
    await page.reload();
    for (const tab of [page, twin]) await messageBox(tab).waitFor();
    expect(await Promise.all([page, twin].map((tab) => tab.getByAltText("Attachment").count()))).toEqual([
      1, 0,
    ]);
  });

  test("takes an image by its content, not by its name, and removes one at a time", async () => {
    const page = await openConsole(await sharedGateway());
    const png = await picture(page, "png");
    for (const [name, buffer] of Object.entries({
      "empty.png": Buffer.of(),
      "cut.png": png.subarray(0, 20),
    })) {
      await attach(page, name, buffer);
      await shows(page.getByRole("alert"), `${name} is not a PNG`);
    }
    await attach(page, "photo.png", await picture(page, "jpeg"));
    expect(await page.getByAltText("Attachment").getAttribute("src")).toMatch(/^data:image\/jpeg;/);
    await attach(page, "shot.png", png);
    await button(page, "Remove the image").nth(1).waitFor();
    await button(page, "Remove the image").first().dblclick({ delay: 50 });
    expect(await page.getByAltText("Attachment").getAttribute("src")).toMatch(/^data:image\/png;/);
  });

  test("is neither sent by a double click on Stop, nor stopped by one on Send", async () => {
    const gateway = await sharedGateway();
    const flag = join(gateway.folder, "go");
    const page = await openConsole(gateway);
    await startChat(page, "scripted", "hello");
    await idle(page);
    const twice = async (name, between) => {
      await button(page, name).click();
      await between();
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
    };
    await messageBox(page).fill(script(["waitForFile", flag]));
    await twice("Send", () => turn(page, 2).waitFor());
    expect(await focused(page)).toBe("Message");
    writeFileSync(flag, "");
    await idle(page);
    expect(await turn(page, 2).innerText()).not.toContain("Stopped");

    const woundDown = join(gateway.folder, "wound-down");
    await send(page, script(["say", "busy"], ["waitForCancel"], ["waitForFile", woundDown]));
    await turn(page, 3).locator(".markdown").waitFor();
    await messageBox(page).fill("not yet");
    await twice("Stop", async () => {
      await page.getByText("Stopping…").waitFor();
      expect(await focused(page)).toBe("Message");
      writeFileSync(woundDown, "");
      await idle(page);
    });
    await shows(turn(page, 3), "Stopped");
    expect(await messageBox(page).inputValue()).toBe("not yet");
  });

  test("goes on in the message box after an answer, which says whether it lasts", async () => {
    const page = await openConsole(await sharedGateway());
    const ask = ["permission", { rawInput: { command: "make" } }];
    await startChat(page, "scripted", script(ask, ask));
    await button(page, "allow_always").click();
    await shows(turn(page, 1), "Allowed for the rest of the session by local");
    await shows(turn(page, 1), "Allowed by an earlier “always”");
    expect(await focused(page)).toBe("Message");
    await visit(page, "Audit log");
    await page.locator(".badge", { hasText: "always" }).first().waitFor();
  });

  test("waits in the queue when another client's turn was first", async () => {
    const gateway = await sharedGateway();
    const client = await connect(gateway);
    const id = await client.newSession();
    const page = await openConsole(gateway, { route: `sessions/${id}` });
    await page.routeWebSocket(/\/acp/, (socket) => {
      const server = socket.connectToServer();
      socket.onMessage(async (text) => {
        if (text.includes("too late")) {
          client.prompt(id, script(["say", "mine"], ["waitForCancel"])).catch(() => {});
          await becomes(() => client.text(id), "mine");
        }
        server.send(text);
      });
    });
    await page.reload();
    await send(page, "too late");
    await page.getByText("Queued: too late").waitFor();
    await button(page, "Stop").click();
    await shows(turn(page, 2).locator(".markdown"), "too late");
  });

  test("can go on in a chat that was opened while the gateway was away", async () => {
    const gateway = await sharedGateway();
    const client = await connect(gateway);
    const [seen, unseen] = [await client.newSession(), await client.newSession()];
    await client.prompt(seen, "seen before");
    await client.prompt(unseen, "never seen");
    const proxy = await tcpProxy(gateway);
    const page = await openConsole(proxy, { route: `sessions/${seen}` });
    await turn(page, 1).waitFor();
    for (const title of ["never seen", "seen before"]) {
      proxy.refuse(true);
      proxy.cut();
      await page.getByLabel("Recent sessions").getByText(title).click();
      await page.getByRole("alert").first().waitFor();
      if (title === "seen before") await page.getByText("cannot be reached").waitFor();
      proxy.refuse(false);
      await shows(turn(page, 1), title);
    }
    await send(page, "back");
    await shows(turn(page, 2).locator(".markdown"), "back");
  });

  test("is laid out in the direction of its own words", async () => {
    const page = await openConsole(await sharedGateway());
    const directions = (selector) =>
      page.locator(selector).evaluateAll((all) => all.map((it) => getComputedStyle(it).direction));
    const text = "npm לא עובד לי\n\nThe word שלום means peace\n\n- `git push --force origin` لا يعمل";
    await messageBox(page).fill("npm לא עובד לי");
    expect(await directions("textarea")).toEqual(["rtl"]);
    await startChat(page, "scripted", text);
    await becomes(() => directions(".markdown :is(p, li, code)"), ["rtl", "ltr", "rtl", "ltr"]);
    expect((await directions(".said span")).slice(0, 3)).toEqual(["rtl", "ltr", "ltr"]);
    expect(await page.locator(".said").textContent()).toBe(text);
  });
});
