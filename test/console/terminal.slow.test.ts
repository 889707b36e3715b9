import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { connect } from "../support/clients/client.ts";
import { becomes, button, openConsole, shows, tab } from "../support/clients/console.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

describe.skipIf(!CHROMIUM)("the Terminal tab", () => {
  test("is loaded on demand, runs a shell within the page's policy, and lets no output act on the page", async () => {
    const gateway = await sharedGateway();
    const id = await (await connect(gateway)).newSession();
    const page = await openConsole(gateway, { route: `sessions/${id}` });
    const [complaints, scripts] = [[], []];
    page.on(
      "console",
      (message) => /Content.Security.Policy/i.test(message.text()) && complaints.push(message.text()),
    );
    page.on("dialog", (dialog) => complaints.push(dialog.message()) && dialog.dismiss());
    page.on("request", (request) => request.resourceType() === "script" && scripts.push(request.url()));
    const screen = page.getByRole("region", { name: "Terminal" });
    const run = (line) => page.keyboard.type(`${line}\n`);

    await tab(page, "Terminal");
    await page.locator(".xterm.focus").waitFor();
    expect(scripts).toEqual([expect.stringContaining("/screen-")]);
    const title = await page.title();
    await run(
      String.raw`kept=yes; printf '\e]0;stolen\a\e]8;;${gateway.url}\a\e[38;2;0;0;200m%s\e[0m\e]8;;\a\n' "<b>$((6*7))</b>"`,
    );
    const printed = screen.getByText("<b>42</b>");
    // Each redraw replaces the element, and one that has been replaced has no style.
    const style = (name) => () => printed.evaluate((element, name) => getComputedStyle(element)[name], name);
    await becomes(style("color"), "rgb(0, 0, 200)");
    await becomes(style("fontFamily"), expect.stringContaining("monospace"));
    await printed.click({ force: true });
    expect(await page.title()).toBe(title);

    await tab(page, "Files");
    await page.setViewportSize({ width: 400, height: 700 });
    await tab(page, "Terminal");
    await page.locator(".xterm.focus").waitFor();
    await run('until [ "$COLUMNS" -lt 60 ]; do sleep 0.1; done; echo "narrow $kept"; exit 5');
    await shows(screen, "narrow yes");
    await shows(page.locator(".terminal-tab"), "exited with status 5");
    await button(page, "New shell").click();
    await page.locator(".xterm.focus").waitFor();
    await gateway.reload({ policy: { shell: false } });
    await shows(page.getByRole("alert"), "Shells are turned off");
    expect(complaints).toEqual([]);
  });
});
