import { readFileSync } from "node:fs";
import { join } from "node:path";
import axe from "axe-core";
import { describe, expect, test } from "vitest";
import { CHROMIUM, openPage } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
import { button, openConsole, PHONE } from "../support/clients/console.ts";
import { postRun, queueRun, runWhen } from "../support/clients/runs.ts";
import { githubProject } from "../support/forges/github.ts";
import { withForge } from "../support/forges/triggers.ts";
import { scripted, serve } from "../support/gateway.ts";

/** Set it to a folder, to get a picture of each page in each look. */
const { SCREENSHOTS } = process.env;
const SCREENS = {
  desktop: { viewport: { width: 1280, height: 800 }, deviceScaleFactor: SCREENSHOTS ? 1.5 : 1 },
  upright: PHONE,
  sideways: { ...PHONE, viewport: { width: 740, height: 360 } },
};
const SUM =
  "export function sum(numbers) {\n  let total = 1;\n  for (const each of numbers) total += each;\n  return total;\n}\n";
const VERIFY = String.raw`grep -q 'total = 0' sum.js && printf '\033[32m3 tests passed\033[0m\n' || { printf '\033[31mFAIL\033[0m sum([]) is not 0\n'; exit 1; }`;

describe.skipIf(!CHROMIUM)("every page of the console", () => {
  test("fits its screen and has no serious fault for axe-core, in light and dark", async () => {
    const { gateway, pages } = await busyGateway();
    const faults = [];
    for (const [screen, options] of Object.entries(SCREENS)) {
      const look = async (page, name) => {
        for (const colorScheme of ["light", "dark"]) {
          await page.emulateMedia({ colorScheme });
          const place = `${name}-${screen}-${colorScheme}`;
          if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${place}.png`) });
          // The colours are the same on each screen, and a phone's layout is the same both ways up.
          if (screen === "desktop" || (screen === "upright" && colorScheme === "light"))
            faults.push(...(await seriousFaults(page)).map((fault) => `${place}: ${fault}`));
        }
        if ((await overflowOf(page)) > 0) faults.push(`${name}-${screen} scrolls sideways`);
        faults.push(...(await brokenLabels(page)).map((label) => `${name}-${screen} breaks ${label} in two`));
      };
      const gate = await openPage(options);
      await gate.goto(`${gateway.url}/ui/`);
      await gate.getByLabel("Token").waitFor();
      await look(gate, "sign-in");

      const tabs = {};
      for (const [name, { route, token = "ops", ready, act }] of Object.entries(pages)) {
        tabs[token] ??= await openConsole(gateway, { token, ...options });
        const page = tabs[token];
        await page.goto(`${gateway.url}/ui/#/${route}`);
        await act?.(page);
        await page.locator(ready).first().waitFor();
        await look(page, name);
      }
      for (const page of [gate, ...Object.values(tabs)]) await page.close();
    }
    expect(faults).toEqual([]);
  }, 240_000);
});

async function seriousFaults(page) {
  // The content security policy would refuse a script tag.
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map(({ html, any }) => `${id} ${html} ${any[0]?.message ?? ""}`));
}

function brokenLabels(page) {
  return page.locator(".tabs a, dt").evaluateAll((all) =>
    all.flatMap((label) => {
      const range = document.createRange();
      range.selectNodeContents(label);
      return range.getClientRects().length > 1 ? label.textContent : [];
    }),
  );
}

function overflowOf(page) {
  return page
    .locator("html, main, .page, dialog")
    .evaluateAll((all) => Math.max(...all.map((it) => it.scrollWidth - it.clientWidth)));
}

/** A gateway with something on each page, and how to bring each one up. */
async function busyGateway() {
  const agents = {
    careful: scripted({ trace: true, env: { TOTAL: "0" } }),
    hasty: scripted({ env: { TOTAL: "2" } }),
    mock: {},
  };
  const { gateway, config } = await withForge(githubProject(), {
    ...{ start: serve, triggers: null, files: { "sum.js": SUM }, app: { verify: VERIFY }, agents },
    prices: { small: { input: 3, output: 15 } },
    policy: { shell: true },
  });
  const asOps = { token: "ops" };
  const task = (text, ...steps) => [text, script(...steps)].map((each) => ({ type: "text", text: each }));
  const work = [
    ["shell", 'sed -i "s/total = 1/total = $TOTAL/" sum.js'],
    ["say", "I have changed where `total` starts."],
    ["otherwise", ["say", "I see no other cause. The test may be wrong."]],
    ["result", { stopReason: "end_turn", usage: { inputTokens: 48_211, outputTokens: 1630 } }],
  ];
  const fields = { repository: "app", attempts: 2, pullRequest: true };
  const nightly = {
    cron: "0 3 29 2 *",
    user: "ops",
    agents: ["hasty"],
    prompt: task("Mend the failing tests", ...work),
    ...fields,
  };
  const { repository: _name, ...schedule } = nightly;
  await gateway.reload({ ...config, schedules: { nightly: { ...schedule, repositories: ["app"] } } });
  const [failed] = (
    await (await gateway.fetch("/v2/schedules/nightly/fire", { method: "POST", ...asOps })).json()
  ).runs;
  const compared = await postRun(
    gateway,
    { ...fields, agents: ["careful", "hasty"], prompt: task("Make the sum of nothing 0", ...work) },
    {},
    asOps,
  );
  await runWhen(gateway, failed.id, { state: "done" }, asOps);
  const waiting = { agents: ["mock"], prompt: "trigger-permission", approvals: "wait" };
  await queueRun(gateway, waiting, "ops");
  const [shown] = (
    await postRun(
      gateway,
      { agents: ["mock"], prompt: "average([]) crashes. Can you fix it? trigger-showcase" },
      {},
      asOps,
    )
  ).results;
  await gateway.fetch("/v2/tokens", { ...asOps, json: { name: "laptop" } });

  const session = `sessions/${compared.results[0].sessionId}`;
  await gateway.fetch(`/v2/${session}/viewers`, { ...asOps, method: "PUT", json: { users: ["member"] } });
  const image = readFileSync(join(import.meta.dirname, "../../console/public/logo.svg"));
  await gateway.fetch(`/v2/sessions/${shown.sessionId}/files/logo.svg`, {
    ...asOps,
    method: "PUT",
    body: image,
  });
  const click = (name) => (page) => button(page, name).click();
  const pages = {
    "new-chat": { route: "", ready: ".composer" },
    sessions: { route: "sessions", ready: "[data-heading=Turns]" },
    runs: { route: "runs", ready: "tr:has([aria-label='Pull request #1']) :text('$0.34')" },
    schedules: { route: "runs/schedules", ready: "[data-heading=Next]" },
    run: { route: `runs/${failed.id}`, ready: ".steps pre" },
    "run-of-two": { route: `runs/${compared.id}`, ready: ".outcome .badge" },
    compare: { route: `compare?runs=${compared.id}`, ready: ".verified" },
    approvals: { route: "approvals", ready: ".request [aria-disabled=false]" },
    usage: { route: "usage", ready: ".bars" },
    agents: { route: "agents", ready: ".plot" },
    tokens: { route: "tokens", ready: "[data-heading=Expires]" },
    audit: { route: "audit", ready: "[data-heading=Decision]" },
    chat: { route: `sessions/${shown.sessionId}`, ready: ".turn .code" },
    image: { route: `sessions/${shown.sessionId}/files?path=logo.svg`, ready: ".preview" },
    changes: { route: `${session}/changes`, act: click("Comment on line 2 of sum.js"), ready: ".comment" },
    "pull-request": { route: `${session}/changes`, act: click("Pull request…"), ready: ".push" },
    files: { route: `${session}/files`, ready: ".entries" },
    terminal: { route: `${session}/terminal`, ready: ".xterm-rows span" },
    trace: { route: `${session}/trace`, ready: ".trace .fold" },
    share: { route: session, act: click("Shared"), ready: ".viewers li" },
    viewer: { route: session, token: "member", ready: ".turn" },
  };
  return { gateway, pages };
}
