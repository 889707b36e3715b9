import { describe, expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { CHROMIUM } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
import { becomes, button, openConsole, PHONE, send, startChat, turn } from "../support/clients/console.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const call = (title, fields) => [
  "update",
  { sessionUpdate: "tool_call", toolCallId: title, title, ...fields },
];
const blocks = (...all) => ({ content: all.map((content) => ({ type: "content", content })) });
const style = (locator, name) => locator.evaluate((it, name) => getComputedStyle(it)[name], name);

describe.skipIf(!CHROMIUM)("what a tool gives, in the console", () => {
  test("has its colours and none of their codes, and a resource has its text or image", async () => {
    const page = await openConsole(await sharedGateway());
    const blob = (await page.screenshot({ clip: { x: 0, y: 0, width: 30, height: 20 } })).toString("base64");
    const text =
      "\x1b]0;title\x07\x1b[1;31mfailed\x1b(B\x1b[m \x1b[8m<b>seen</b>\x1b[0m\r\n10%\r\x1b[K100%\r\x1b[K\nend";
    const steps = script(
      call("printed", blocks({ type: "text", text })),
      call("raw", { rawOutput: { stdout: "\x1b[32mok\x1b[0m" } }),
      call(
        "read",
        blocks(
          { type: "resource", resource: { uri: "file:///notes.txt", text: "the notes" } },
          { type: "resource", resource: { uri: "file:///shot.png", mimeType: "image/png", blob } },
        ),
      ),
    );
    await startChat(page, "scripted", steps);
    for (const name of ["printed", "raw", "read"]) await page.getByRole("button", { name }).click();
    const shown = turn(page, 1).locator("pre");
    expect(await shown.allTextContents()).toEqual([
      "failed <b>seen</b>\n100%\nend",
      '{\n  "stdout": "ok"\n}',
      "the notes",
    ]);
    expect(await style(shown.getByText("failed"), "color")).toBe("rgb(185, 38, 43)");
    await becomes(() => page.getByAltText("Attachment").evaluate((it) => it.naturalWidth), 30);
  });

  test("has no codes in the line of a setup's progress", async () => {
    const setup = "printf '\\033[32mresolving\\033[0m\\n'; until [ -e ready ]; do sleep 0.05; done";
    const { gateway } = await withRepository({ app: { setup } });
    const page = await openConsole(gateway, { route: "?repository=app" });
    await send(page, "my task");
    await becomes(() => page.locator(".progress small").textContent(), "resolving");
    await button(page, "Cancel").click();
  });

  test("scrolls sideways by keyboard, but a request shows all of its command", async () => {
    const page = await openConsole(await sharedGateway(), PHONE);
    const command = `echo ${"long ".repeat(40)}&& rm -r build`;
    const asked = { rawInput: { command }, ...blocks({ type: "text", text: "rm -r src\rls" }) };
    await startChat(page, "scripted", script(["say", `\`\`\`\n${command}\n\`\`\``], ["permission", asked]));
    await button(page, "allow_once").waitFor();
    const code = page.locator(".markdown pre");
    expect(await code.getAttribute("tabindex")).toBe("0");
    await code.press("ArrowRight");
    await becomes(() => code.evaluate((it) => it.scrollLeft > 0), true);
    const whole = page.locator(".request pre, [aria-label=Conversation]");
    expect(await whole.evaluateAll((all) => all.map((it) => it.scrollWidth - it.clientWidth))).toEqual([
      0, 0, 0,
    ]);
    expect(await page.locator(".request").textContent()).toContain("rm -r src");
  });
});
