import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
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
import { gateIn, queueRun, sessionsOf } from "../support/clients/runs.ts";
import { scripted } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const INITIALIZE = JSON.stringify({ agentCapabilities: { promptCapabilities: { image: true } } });
const turnCounts = async (gateway) => (await sessionsOf(gateway)).map(({ turns }) => turns);
const said = (page) => page.locator(".said").allInnerTexts();
const box = (page) => messageBox(page).inputValue();

async function attachImage(page) {
  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 30, height: 20 } });
  await page.locator("input[type=file]").setInputFiles({ name: "shot.png", mimeType: "image/png", buffer });
  await page.getByAltText("Attachment").waitFor();
}

/** A chat after its first turn. Each message that the page sends on its socket goes to `relay`, with the way on. */
async function chatThrough(gateway, relay = (_text, pass) => pass()) {
  const page = await openConsole(gateway);
  await page.routeWebSocket(/\/acp/, (socket) => {
    const server = socket.connectToServer();
    socket.onMessage((text) => relay(text, () => server.send(text), socket));
  });
  await page.reload();
  await startChat(page, "scripted", "hello");
  await idle(page);
  return page;
}

describe.skipIf(!CHROMIUM)("a message on a bad link", () => {
  test("runs once when the page is left or reloaded before the gateway's answer", async () => {
    const gateway = await sharedGateway();
    const proxy = await tcpProxy(gateway);
    const page = await openConsole(proxy);
    await startChat(page, "scripted", "hello");
    const chat = page.url();
    const ways = { left: () => visit(page, "Agents"), reloaded: () => page.goto("about:blank") };
    for (const [index, [text, leave]] of Object.entries(ways).entries()) {
      await idle(page);
      proxy.stall();
      await send(page, text);
      await becomes(() => turnCounts(gateway), [index + 2]);
      await leave();
      proxy.resume();
      await page.goto(chat);
      await shows(turn(page, index + 2).locator(".markdown"), text);
      expect(await box(page)).toBe("");
    }
    await send(page, "last");
    await shows(turn(page, 4).locator(".markdown"), "last");
    expect(await said(page)).toEqual(["hello", "left", "reloaded", "last"]);
  });

  test("that never arrived is sent after a reload, or is back in the box if that is much later", async () => {
    let isLosing = false;
    const page = await chatThrough(await sharedGateway(), (_text, pass) => isLosing || pass());
    const lose = async (text) => {
      isLosing = true;
      await send(page, text);
      await button(page, "Stop").waitFor();
      await page.goto("about:blank");
      isLosing = false;
    };
    await lose("soon");
    await page.goBack();
    await shows(turn(page, 2).locator(".markdown"), "soon");
    await idle(page);
    await lose("late");
    await page.clock.setFixedTime(Date.now() + 3_600_000);
    await page.goBack();
    await becomes(() => box(page), "late");
    expect(await said(page)).toEqual(["hello", "soon"]);
  });

  test.each(["deploy", ""])(
    "that is back in the box as %j and an image leaves it again if it arrives after all",
    async (words) => {
      const held = [];
      const gateway = await sharedGateway({ agents: { scripted: scripted({ env: { INITIALIZE } }) } });
      const page = await chatThrough(gateway, (text, pass, socket) => {
        if (!text.includes("image/png") && held[0]?.socket !== socket) return pass();
        held.push({ socket, pass });
        // On a stuck link, the socket's end waits behind the message too.
        socket.onClose(() => {});
      });
      await attachImage(page);
      await send(page, words);
      await becomes(() => held.length, 1);
      await visit(page, "Agents");
      await page.getByRole("heading", { name: "Agents" }).waitFor();
      await page.clock.setFixedTime(Date.now() + 3_600_000);
      await page.goBack();
      await page.locator(".attached img").waitFor();
      expect(await box(page)).toBe(words);
      await messageBox(page).fill(`${words}\ntyped since`.trim());
      held[0].pass();
      await turn(page, 2).waitFor();
      await page.locator(".attached img").waitFor({ state: "hidden" });
      expect(await box(page)).toBe("typed since");
    },
  );

  test("that went astray on Compare long ago waits for a click", async () => {
    const gateway = await sharedGateway();
    const page = await openConsole(gateway, { route: "compare?agents=scripted" });
    await page.route("**/v2/runs", (route) => route.abort(), { times: 1 });
    await send(page, "old");
    await button(page, "Try again").waitFor();
    await page.clock.setFixedTime(Date.now() + 3_600_000);
    await page.reload();
    await shows(page.getByRole("alert"), "This prompt got no answer");
    await button(page, "Try again").click();
    await shows(page.locator(".column .markdown"), "old");
  });

  test("that was stopped in a cut leaves the next one free to be stopped", async () => {
    const proxy = await tcpProxy(await sharedGateway());
    let isLosing = false;
    const page = await chatThrough(proxy, (_text, pass) => isLosing || pass());
    const text = script(["say", "busy"], ["waitForCancel"]);
    isLosing = true;
    await send(page, text);
    await button(page, "Stop").click();
    isLosing = false;
    proxy.cut();
    await becomes(() => box(page), text);
    await button(page, "Send").click();
    await turn(page, 2).locator(".markdown").waitFor();
    expect(await page.getByText("Stopping…").count()).toBe(0);
    await button(page, "Stop").click();
    await shows(turn(page, 2), "Stopped");
  });

  test("waits for the model that was chosen just before it", async () => {
    const held = [];
    const page = await chatThrough(await sharedGateway(), (text, pass) =>
      text.includes("session/set_model") ? held.push(pass) : pass(),
    );
    const model = page.getByLabel("Model", { exact: true });
    await model.selectOption("large");
    await send(page, script(["report"]));
    await button(page, "Stop").waitFor();
    await becomes(() => held.length, 1);
    const shown = await model.inputValue();
    held[0]();
    await shows(turn(page, 2), '"model":"');
    expect(await turn(page, 2).innerText()).toContain('"mode":"ask","model":"large"');
    expect(shown).toBe("large");
  });

  test("starts one comparison, though Compare is reloaded or left, or its answer is lost", async () => {
    const gateway = await sharedGateway();
    const page = await openConsole(gateway, { route: "compare?agents=scripted" });
    const upsets = {
      reloaded: () => page.reload(),
      left: async () => {
        await visit(page, "Agents");
        await page.getByRole("heading", { name: "Agents" }).waitFor();
        await page.goBack();
      },
      lost: async (route) => {
        await route.abort();
        await button(page, "Try again").click();
      },
    };
    for (const [index, [text, upset]] of Object.entries(upsets).entries()) {
      const arrived = new Promise((resolve) => {
        void page.route("**/v2/runs", (route) => route.fetch().then(() => resolve(route)), { times: 1 });
      });
      await send(page, text);
      await upset(await arrived);
      await shows(page.getByLabel(`Prompt ${index + 1}`).locator(".markdown"), text);
      expect(await box(page)).toBe("");
    }
    expect(await turnCounts(gateway)).toEqual([1, 1, 1]);
  });
});

describe.skipIf(!CHROMIUM)("a message during a turn", () => {
  async function busyChat() {
    const gateway = await sharedGateway({
      agents: { scripted: scripted({ env: { STEERS: "yes", INITIALIZE } }) },
    });
    const gate = gateIn(gateway.folder);
    const page = await openConsole(gateway);
    await startChat(page, "scripted", script(["say", "at work"], gate.step));
    await turn(page, 1).locator(".markdown").waitFor();
    return { gateway, page, gate };
  }

  test("is queued for a turn of its own, or steers the running one", async () => {
    const { page, gate } = await busyChat();
    await send(page, "afterwards");
    await page.getByText("Queued: afterwards").waitFor();
    await messageBox(page).fill("turn left");
    await page.getByLabel("During a turn").selectOption("Steer");
    await button(page, "Send").click();
    await shows(turn(page, 1), "(steered: turn left)");
    await page.reload();
    await shows(turn(page, 1).locator(".said").nth(1), "Steered the turn\n\nturn left");
    gate.open();
    await shows(turn(page, 2).locator(".markdown"), "afterwards");
    await idle(page);
    expect(await said(page)).toHaveLength(3);
    expect(await box(page)).toBe("");
  });

  test("is back in the box when withdrawn, whole even after a reload", async () => {
    const { gateway, page } = await busyChat();
    const long = "word ".repeat(1000);
    await attachImage(page);
    await send(page, long);
    await button(page, "Withdraw").waitFor();
    await messageBox(page).fill("typed since");
    await page.reload();
    await button(page, "Withdraw").click();
    await becomes(() => box(page), `${long}\ntyped since`);
    expect(await page.locator(".attached img").count()).toBe(1);

    await messageBox(page).fill("");
    const [{ id: sessionId }] = await sessionsOf(gateway);
    await queueRun(gateway, { sessionId, prompt: "from a script", whenBusy: "queue" });
    await page.getByText("Queued: from a script").waitFor();
    await button(page, "Withdraw").click();
    await becomes(() => box(page), "from a script");
  });
});

describe.skipIf(!CHROMIUM)("a new chat that is slow to start", () => {
  async function slowChat() {
    const gateway = await sharedGateway();
    const flag = join(gateway.folder, "go");
    const { command, args } = scripted();
    const wait = ["-c", `until [ -e "$0" ]; do sleep 0.05; done; exec "$@"`, flag, command, ...args];
    await gateway.reload({ agents: { slow: { command: "sh", args: wait, pool: { warm: 0 } } } });
    const page = await openConsole(gateway);
    await send(page, "first");
    await page.getByText("Starting slow…").waitFor();
    return { gateway, page, start: () => writeFileSync(flag, "") };
  }

  test("keeps each letter that is typed as it becomes the session, and the caret", async () => {
    const { page, start } = await slowChat();
    await page.keyboard.type("send");
    for (const _ of "nd") await page.keyboard.press("ArrowLeft");
    // A letter comes between the change of address and the page hearing of it from the browser.
    await page.evaluate(() => {
      const type = () => document.execCommand("insertText", false, "c");
      addEventListener("hashchange", (event) => event.isTrusted && type(), { capture: true });
    });
    start();
    await shows(turn(page, 1).locator(".markdown"), "first");
    await page.keyboard.type("o");
    expect(await box(page)).toBe("second");
    expect(await said(page)).toEqual(["first"]);
    await page.reload();
    await visit(page, "New chat");
    await page.getByText("What shall we work on?").waitFor();
    expect(await box(page)).toBe("");
  });

  test("goes on behind other pages, and asks before the tab is closed", async () => {
    const { gateway, page, start } = await slowChat();
    await visit(page, "Agents");
    await page.getByText("is being set up").waitFor();
    const asked = page.waitForEvent("dialog");
    await page.close({ runBeforeUnload: true });
    await (await asked).dismiss();
    start();
    await becomes(() => turnCounts(gateway), [1]);
    await shows(page.locator(".elsewhere"), "is ready");
    expect(page.url()).toContain("#/agents");
    await page.getByRole("link", { name: "Your new chat" }).click();
    await shows(turn(page, 1).locator(".markdown"), "first");
    expect(await page.locator(".elsewhere").count()).toBe(0);
  });

  test("gives its message back after a reload", async () => {
    const { page } = await slowChat();
    page.on("dialog", (dialog) => dialog.accept());
    await page.reload();
    await becomes(() => box(page), "first");
  });
});
