import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { connect, counted, script } from "../support/clients/client.ts";
import {
  becomes,
  button,
  idle,
  messageBox,
  openConsole,
  PHONE,
  send,
  shows,
  startChat,
  turn,
} from "../support/clients/console.ts";
import { gateIn, queueRun, sessionsOf } from "../support/clients/runs.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

async function chat(agent, text, gateway) {
  const page = await openConsole(gateway ?? (await sharedGateway()));
  await startChat(page, agent, text);
  return page;
}

describe.skipIf(!CHROMIUM)("the console's chat", () => {
  test("shows the prompt that another client has queued, until it has its turn", async () => {
    const gateway = await sharedGateway();
    const gate = gateIn(gateway.folder);
    const page = await chat("scripted", script(["say", "at work"], gate.step), gateway);
    await until(async () => expect(await sessionsOf(gateway)).toMatchObject([{ state: "running" }]));
    const [{ id: sessionId }] = await sessionsOf(gateway);
    await queueRun(gateway, { sessionId, prompt: "<b>Next</b>", whenBusy: "queue" });
    const queued = page.getByText("Queued: <b>Next</b>");
    await queued.waitFor();
    gate.open();
    await shows(turn(page, 2), "Next");
    await queued.waitFor({ state: "detached" });
  });

  test("draws Markdown, code, thoughts, a plan and a diff, and takes a second message", async () => {
    const page = await chat("mock", "trigger-showcase");
    const first = turn(page, 1);
    for (const text of ["3 of 3 done", "no file was touched."]) await shows(first, text);
    expect(await first.getByRole("heading").innerText()).toBe("What changed");
    expect(await first.locator("pre .hljs-number").allInnerTexts()).toEqual(["2", "4"]);
    expect(await first.locator("tr.added .line").allInnerTexts()).toEqual([
      "  if (values.length === 0) return 0;",
    ]);
    expect(await first.innerText()).not.toContain("smallest fix");
    await button(first, "Thoughts").click();
    await shows(first, "smallest fix");

    await idle(page);
    await page.getByLabel("Message", { exact: true }).fill("one");
    for (const key of ["Shift+Enter", "2", "Enter"]) await page.keyboard.press(key);
    await shows(turn(page, 2), "That was turn 2.");
    expect(await turn(page, 2).locator(".said").innerText()).toBe("one\n2");
  });

  test("approves one request and rejects the next, after showing its diff", async () => {
    const page = await chat("mock", "trigger-permission");
    const request = page.getByLabel("Permission: Edit notes.txt");
    await shows(request, "final");
    expect(await request.locator(".line").allInnerTexts()).toEqual(["draft", "final"]);
    await button(request, "Allow").click();
    await shows(turn(page, 1), "Permission allowed.");
    await request.waitFor({ state: "detached" });

    await send(page, "trigger-permission");
    await button(request, "Reject").click();
    await shows(turn(page, 2), "Permission rejected.");
  });

  test("tells a screen reader once of each request and whole reply, and not of history", async () => {
    const page = await chat("scripted", "history");
    await idle(page);
    await page.addInitScript(() => {
      window.heard = [];
      new MutationObserver((changes) => {
        for (const { target, addedNodes } of changes)
          if (target.ariaLive) window.heard.push(...[...addedNodes].map((node) => node.textContent));
      }).observe(document, { subtree: true, childList: true });
    });
    await page.reload();
    await send(page, script(["permission"], ["burst", 3, 0, 20]));
    await button(page, "allow_once").click();
    await becomes(
      () => page.evaluate(() => window.heard),
      ["scripted asks for permission: make", "scripted replied: allow_once0,1,2,"],
    );
  });

  test("leaves room for the conversation on a phone that is held sideways", async () => {
    const page = await openConsole(await sharedGateway(), {
      ...PHONE,
      viewport: { width: 740, height: 360 },
    });
    const height = async () => (await page.getByLabel("Conversation").boundingBox()).height;
    await startChat(page, "scripted", "hello");
    expect(await height()).toBeGreaterThan(200);
    await messageBox(page).fill("a line\n".repeat(30));
    expect(await height()).toBeGreaterThan(150);
    expect(await page.locator("main").evaluate((it) => it.scrollHeight - it.clientHeight)).toBe(0);
  });

  test("stops a turn", async () => {
    const page = await chat("mock", "trigger-cancel");
    await shows(turn(page, 1), "you cancel…");
    await button(page, "Stop").click();
    await shows(turn(page, 1), "Stopped");
    await idle(page);
  });

  test("carries a turn on through a reload and a broken network, with nothing lost or doubled", async () => {
    const gateway = await sharedGateway();
    const proxy = await tcpProxy(gateway);
    const flag = join(gateway.folder, "go");
    const steps = script(["burst", 50], ["permission"], ["waitForFile", flag], ["burst", 50]);
    const page = await chat("scripted", steps, proxy);
    await button(page, "allow_once").waitFor();
    await page.reload();
    await button(page, "allow_once").click();
    await shows(turn(page, 1), "allow_once");

    proxy.refuse(true);
    proxy.cut();
    await page.getByText("Reconnecting").waitFor();
    writeFileSync(flag, "");
    proxy.refuse(false);
    await idle(page);
    await until(async () =>
      expect(await turn(page, 1).locator(".markdown").allInnerTexts()).toEqual([
        counted(50),
        `allow_once${counted(50)}`,
      ]),
    );
    expect(await page.getByRole("article").count()).toBe(1);
  });

  test("lets a second tab watch, approve and stop what the first began", async () => {
    const page = await chat("mock", "hello", await serve());
    const other = await page.context().newPage();
    await other.goto(page.url());
    await shows(turn(other, 1), "That was turn 1.");

    await send(page, "trigger-permission");
    await button(other, "Allow").click();
    await shows(turn(page, 2), "Permission allowed.");
    await button(page, "Allow").waitFor({ state: "detached" });

    await send(page, "trigger-cancel");
    await shows(turn(other, 3), "you cancel…");
    await button(other, "Stop").click();
    await shows(turn(page, 3), "Stopped");
  });

  test("scrolls back through 200 turns, and holds the reader's place", async () => {
    const gateway = await sharedGateway();
    const client = await connect(gateway);
    const id = await client.newSession();
    const numbers = Array.from({ length: 200 }, (_, index) => index + 1);
    for (const number of numbers) await client.prompt(id, `message ${number}`);
    const page = await openConsole(gateway, { route: `sessions/${id}` });
    const conversation = page.getByLabel("Conversation");
    const top = async (number) => Math.round((await turn(page, number).boundingBox()).y);
    await turn(page, 200).waitFor();
    expect(await page.getByRole("article").count()).toBe(20);

    for (let oldest = 181; oldest > 1; oldest -= 20) {
      const before = await conversation.evaluate((element) => {
        element.scrollTop = -element.scrollHeight;
        return element.querySelector("article").getBoundingClientRect().y;
      });
      await turn(page, oldest - 20).waitFor();
      expect(Math.abs((await top(oldest)) - before)).toBeLessThan(2);
    }
    expect(await page.locator(".said").allInnerTexts()).toEqual(numbers.map((number) => `message ${number}`));

    const reading = await top(21);
    await client.prompt(id, "new text below");
    await shows(turn(page, 201).locator(".markdown"), "new text below");
    await until(async () => expect(Math.abs((await top(21)) - reading)).toBeLessThan(2));
    await button(page, "Go to the latest").click();
    await until(async () => expect(await top(201)).toBeLessThan(page.viewportSize().height));
  });

  test("keeps the mode and the model that were chosen before the first message, in every tab", async () => {
    const gateway = await sharedGateway();
    const page = await openConsole(gateway);
    await button(page, "open an empty session").click();
    await page.getByText("Nothing has been said yet").waitFor();
    const other = await openConsole(gateway, { route: new URL(page.url()).hash.slice(2) });
    await other.getByText("Nothing has been said yet").waitFor();
    for (const [label, value] of [
      ["Mode", "plan"],
      ["Model", "large"],
    ]) {
      const picker = (tab) => tab.getByLabel(label, { exact: true });
      await picker(page).selectOption(value);
      for (const tab of [page, other]) await becomes(() => picker(tab).inputValue(), value);
    }
    await send(page, script(["report"]));
    await shows(turn(page, 1), '"mode":"plan","model":"large"');
  });

  test("sends an attached image, and refuses a file that is none", async () => {
    const page = await openConsole(await sharedGateway());
    const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 30, height: 20 } });
    const picker = page.locator("input[type=file]");
    await picker.setInputFiles({ name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("notes") });
    await shows(page.getByRole("alert"), "notes.txt is not a PNG");
    await picker.setInputFiles({ name: "shot.png", mimeType: "image/png", buffer });
    await page.getByAltText("Attachment").waitFor();
    await startChat(page, "mock", "look");
    await page.reload();
    const image = turn(page, 1).getByAltText("Attachment");
    await until(async () => expect(await image.evaluate((element) => element.naturalWidth)).toBe(30));
  });

  test("keeps the draft when a folder is refused, and signs in to an agent that asks", async () => {
    const gateway = await sharedGateway({
      agents: { locked: scripted({ env: { FAULT: "needs-sign-in" } }) },
    });
    const page = await openConsole(gateway);
    await page.getByLabel("Folder").fill("../home");
    await send(page, "my words");
    await shows(page.getByRole("alert"), "workspace");
    await page.getByLabel("Folder").fill("");
    await button(page, "Send").click();
    await button(page, "Key").click();
    await shows(turn(page, 1).locator(".markdown"), "my words");
  });

  test("says once why a turn failed, and goes on", async () => {
    const page = await chat("scripted", script(["exit", 3]));
    await shows(turn(page, 1).getByRole("alert"), "exited");
    await idle(page);
    expect(await page.getByRole("alert").count()).toBe(1);
    expect(await page.getByLabel("Message", { exact: true }).inputValue()).toBe("");
    await send(page, "again");
    await shows(turn(page, 2).locator(".markdown"), "again");
  });
});
