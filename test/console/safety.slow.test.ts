import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
import { button, openConsole, shows, startChat, turn } from "../support/clients/console.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

/** Every address in it is the test's own gateway, which the CSP would let a page load from. */
function hostileMarkdown(bait) {
  return [
    "<script>window.ran = true</script>",
    `<img src="${bait}/tag" onerror="window.ran = true">`,
    `<iframe src="${bait}/frame"></iframe><link rel="stylesheet" href="${bait}/style">`,
    `<svg onload="window.ran = true"></svg><meta http-equiv="refresh" content="0; url=${bait}/away">`,
    `![remote](${bait}/image) ![relative](/bait/relative) ![reference][ref]`,
    `[ref]: ${bait}/reference`,
    "[one](javascript:window.ran=true) [two](JaVa&#x53;cript:window.ran=true) [three](data:text/html,x) [four](#/audit)",
    '```"><script>window.ran = true</script>\n</code><script>window.ran = true</script>\n```',
  ].join("\n\n");
}

describe.skipIf(!CHROMIUM)("what an agent sends to the console", () => {
  test.for([
    ["with the CSP", false],
    ["even without the CSP", true],
  ])("runs nothing and loads nothing, %s", async ([, bypassCSP]) => {
    const gateway = await sharedGateway();
    const page = await openConsole(gateway, { bypassCSP });
    const requested = [];
    page.on("request", (request) => requested.push(request.url()));
    const bait = `${gateway.url}/bait`;
    const text = hostileMarkdown(bait);
    const content = { type: "text", text };
    const diff = { type: "diff", path: "page.html", newText: text };
    const updates = [
      { sessionUpdate: "agent_thought_chunk", content },
      { sessionUpdate: "plan", entries: [{ content: text, status: "pending" }] },
      {
        sessionUpdate: "tool_call",
        toolCallId: "1",
        title: text,
        content: [diff, { type: "content", content }],
      },
      {
        sessionUpdate: "agent_message_chunk",
        content: { type: "image", mimeType: "image/png", uri: `${bait}/uri` },
      },
      { sessionUpdate: "session_info_update", title: text },
    ];
    const steps = [
      ...updates.map((update) => ["update", update]),
      ["say", text],
      ["permission", { title: text }],
    ];
    await startChat(page, "scripted", script(...steps));
    await button(page, "Thoughts").click();
    await button(page, "reject_once").click();
    await button(page, "Send").waitFor();

    const first = turn(page, 1);
    await shows(first.locator("> .markdown").first(), "<script>window.ran = true</script>");
    for (const word of ["one", "two", "three"]) await first.getByText(word, { exact: true }).last().click();
    expect(await page.evaluate(() => window.ran)).toBeUndefined();
    expect(await page.locator("main").locator("script, img, iframe, link, meta, [onload]").count()).toBe(0);
    const links = await first.locator("a").evaluateAll((all) => all.map(({ href, rel }) => `${href} ${rel}`));
    expect(new Set(links)).toEqual(new Set([`${bait}/image noreferrer`, `${bait}/reference noreferrer`]));
    expect(
      requested.filter(
        (url) => !url.startsWith(`${gateway.url}/v2/`) && !url.startsWith(`${gateway.url}/ui/`),
      ),
    ).toEqual([]);
  });

  test("cannot take the page down with fields of the wrong type", async () => {
    const page = await openConsole(await sharedGateway());
    const odd = { not: "text" };
    const updates = [
      { sessionUpdate: "agent_message_chunk", content: { type: "resource" } },
      { sessionUpdate: "agent_message_chunk", content: { type: "resource_link", name: odd } },
      { sessionUpdate: "tool_call", toolCallId: "1", kind: "constructor", title: odd },
      { sessionUpdate: "usage_update", used: odd, size: null, cost: { amount: odd, currency: odd } },
    ];
    const asked = ["permission", { title: odd, content: [{ type: "content" }] }];
    await startChat(page, "scripted", script(...updates.map((update) => ["update", update]), asked));
    await button(page, "allow_once").click();
    await shows(turn(page, 1).locator(".markdown"), "allow_once");
  });
});

test("the console's files need no token, carry a strict CSP, and are all that /ui serves", async () => {
  const gateway = await sharedUsers();
  for (const path of ["/", "/ui"]) expect((await gateway.fetch(path)).url).toBe(`${gateway.url}/ui/`);
  const { headers, status } = await gateway.fetch("/ui/");
  expect(status).toBe(200);
  expect(headers.get("content-security-policy")).toMatch(/^default-src 'none'; script-src 'self';/);
  expect(headers.get("content-security-policy")).not.toMatch(/unsafe|\*|http/);
  for (const path of ["missing.js", "..%2fcli%2fmain.js", "%00", "assets/"])
    expect([400, 403, 404], path).toContain((await gateway.fetch(`/ui/${path}`)).status);
});
