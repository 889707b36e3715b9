import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { connect, script } from "../support/clients/client.ts";
import {
  button,
  neverAnswers,
  openConsole,
  PHONE,
  shows,
  startChat,
  turn,
} from "../support/clients/console.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

/** Starts a turn that asks, and gives its request once that waits. */
async function ask(gateway, token, title) {
  const client = await connect(gateway, { token, handlers: neverAnswers });
  client.prompt(await client.newSession(), script(["permission", { title }])).catch(() => {});
  return waiting(gateway, title);
}

function waiting(gateway, title) {
  return until(async () => {
    const { approvals } = await (await gateway.fetch("/v2/approvals", { token: "ops" })).json();
    const found = approvals.find(({ toolCall }) => toolCall.title === title);
    expect(found).toBeDefined();
    return found;
  });
}

async function answer(gateway, token, { id }, optionId) {
  expect((await gateway.fetch(`/v2/approvals/${id}`, { token, json: { optionId } })).status).toBe(204);
}

const card = (page, title) => page.getByLabel(`Permission: ${title}`, { exact: true });

describe.skipIf(!CHROMIUM)("a permission request in the console", () => {
  test("keeps its place when it is answered elsewhere, so a click approves no other", async () => {
    const gateway = await sharedUsers();
    const first = await ask(gateway, "owner", "harmless");
    await ask(gateway, "stranger", "drastic");
    const page = await openConsole(gateway, { route: "approvals", token: "ops" });
    await button(card(page, "harmless"), "allow_once").click({ trial: true });
    const before = await card(page, "drastic").boundingBox();
    await answer(gateway, "owner", first, "reject_once");
    await shows(card(page, "harmless"), `Rejected by ${gateway.nameOf("owner")}`);
    await page.mouse.down();
    await page.mouse.up();
    expect(await card(page, "drastic").boundingBox()).toEqual(before);
    await answer(gateway, "stranger", await waiting(gateway, "drastic"), "reject_once");
  });

  test("takes no click in the moment that it appears", async () => {
    const page = await openConsole(await sharedGateway());
    await page.evaluate(() =>
      new MutationObserver((_, observer) => {
        const allow = document.querySelector(".request .primary");
        allow?.click();
        if (allow) observer.disconnect();
      }).observe(document.querySelector("main"), { childList: true, subtree: true }),
    );
    await startChat(page, "scripted", script(["permission"]));
    await button(page, "reject_once").click();
    await shows(turn(page, 1), "Rejected by");
  });

  test("says in the inbox who decided first", async () => {
    const gateway = await sharedUsers();
    const request = await ask(gateway, "owner", "make");
    const page = await openConsole(gateway, { route: "approvals", token: "ops" });
    await page.route("**/v2/approvals/*", async (route) => {
      await answer(gateway, "owner", request, "allow_once");
      await route.continue();
    });
    await button(page, "reject_once").click();
    await shows(page.getByRole("alert"), `Your answer did not count. Allowed by ${gateway.nameOf("owner")}.`);
  });

  test("says in a chat who decided first", async () => {
    const gateway = await sharedUsers();
    const page = await openConsole(gateway, { token: "owner" });
    await page.routeWebSocket(/\/acp/, (socket) => {
      const server = socket.connectToServer();
      socket.onMessage(async (text) => {
        if (text.includes('"selected"'))
          await answer(gateway, "ops", await waiting(gateway, "make"), "allow_once");
        server.send(text);
      });
    });
    await page.reload();
    await startChat(page, "scripted", script(["permission"]));
    await button(page, "reject_once").click();
    await shows(page.getByRole("alert"), `Your answer did not count. Allowed by ${gateway.nameOf("ops")}.`);
  });

  test("shows on a phone whose it is and all of its command, as does the tool's card", async () => {
    const agent = "an-agent-with-a-name-as-long-as-a-phone-is-wide";
    const gateway = await sharedUsers({ agents: { [agent]: scripted() } });
    const command = `${"echo harmless && ".repeat(8)}rm -r build`;
    const call = { sessionUpdate: "tool_call", toolCallId: "1", title: command, kind: "execute" };
    const client = await connect(gateway, { token: "owner", handlers: neverAnswers });
    const id = await client.newSession();
    client.prompt(id, script(["update", call], ["permission", { title: command }])).catch(() => {});
    const page = await openConsole(gateway, { route: "approvals", token: "ops", ...PHONE });
    const isWhole = (locator) =>
      locator.evaluate((it) => {
        const { scrollWidth, clientWidth, scrollHeight, clientHeight } = it.closest("small, h2, .heading");
        return scrollWidth <= clientWidth && scrollHeight <= clientHeight;
      });
    expect(await isWhole(page.locator(".request").getByText(gateway.nameOf("owner")))).toBe(true);
    expect(await isWhole(page.locator(".request h2"))).toBe(true);

    await page.goto(`${gateway.url}/ui/#/sessions/${id}`);
    await page.locator(".tool > button").click();
    expect(await isWhole(page.locator(".tool .heading"))).toBe(true);
  });
});
