import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { createProxyServer } from "httpxy";
import { describe, expect, onTestFinished, test } from "vitest";
import { CHROMIUM, openPage } from "../support/clients/browser.ts";
import { connect, script } from "../support/clients/client.ts";
import {
  button,
  neverAnswers,
  openConsole,
  PHONE,
  send,
  shows,
  signIn,
  startChat,
  turn,
  visit,
} from "../support/clients/console.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { serveUsers, sharedUsers } from "../support/users.ts";

describe.skipIf(!CHROMIUM)("the console", () => {
  test("signs in with a token, and asks again after signing out or when the token is revoked", async () => {
    const gateway = await sharedUsers();
    const page = await openPage();
    await page.goto(gateway.url);
    await signIn(page, "wrong");
    await shows(page.getByRole("alert"), "unknown or has expired");
    await signIn(page, "owner");
    await startChat(page, "mock", "hello");
    await button(page, "Sign out").click();
    await page.getByLabel("Token").waitFor();
    expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);

    await signIn(page, "stranger");
    await visit(page, "Sessions");
    await page.getByText("No sessions yet").waitFor();
    const tokens = ["ops", "owner"].map((name) => ({ name, token: name }));
    await gateway.reload({ auth: { tokens } });
    await page.getByText("Your token is no longer valid").waitFor();
  });

  test("lets an admin answer another client's requests from the inbox, and audits that", async () => {
    const gateway = await serveUsers();
    const client = await connect(gateway, { token: "owner", handlers: neverAnswers });
    const page = await openConsole(gateway, { route: "approvals", token: "ops" });
    await page.getByText("Nothing waits for you").waitFor();
    const ask = async (command) =>
      client.prompt(
        await client.newSession(),
        script(["permission", { title: "Run", rawInput: { command } }]),
      );
    const answers = Promise.all([ask("make test"), ask("make clean")]);
    const card = (command) =>
      page.getByLabel("Permission: Run").filter({ has: page.locator("pre", { hasText: command }) });
    await until(async () => expect(await page.title()).toBe("(2) acp-gateway"));
    await button(card("make clean"), "reject_once").click();
    await button(card("make test"), "allow_once").click();
    expect((await answers).map(({ text }) => text)).toEqual(["allow_once", "reject_once"]);
    await page.getByText("Nothing waits for you").waitFor();

    await visit(page, "Audit log");
    await page.getByLabel("Filter by decision").selectOption("deny");
    await until(async () =>
      expect(await page.locator("td[data-heading=By]").allInnerTexts()).toEqual(["ops"]),
    );
  });

  test("lets an admin read, stop and delete another user's session, which a stranger cannot see", async () => {
    const gateway = await sharedUsers();
    const client = await connect(gateway, { token: "owner", agent: "mock" });
    const id = await client.newSession();
    const answer = client.prompt(id, "trigger-cancel");
    const stranger = await openConsole(gateway, { route: `sessions/${id}`, token: "stranger" });
    await stranger.getByText("There is no such session").waitFor();

    const page = await openConsole(gateway, { route: "sessions", token: "ops" });
    await page.getByRole("link", { name: "trigger-cancel" }).click();
    await shows(turn(page, 1), "you cancel…");
    expect(await page.getByRole("textbox").count()).toBe(0);
    await button(page, "Stop").click();
    expect((await answer).stopReason).toBe("cancelled");
    page.on("dialog", (dialog) => dialog.accept());
    await button(page, "Delete the session").click();
    await page.getByText("No sessions yet").waitFor();
  });

  test("compares agents side by side, and one that fails leaves the others", async () => {
    const agents = {
      mock: { preset: "mock", pool: { warm: 0 } },
      echo: scripted(),
      broken: scripted({ env: { FAULT: "exit-at-start" } }),
    };
    const page = await openConsole(await sharedGateway({ agents }), { route: "compare" });
    const column = (name) => page.getByRole("region", { name, exact: true });
    for (const name of Object.keys(agents)) await page.getByRole("checkbox", { name }).check();
    await send(page, "trigger-permission");
    await shows(column("echo").locator(".markdown"), "trigger-permission");
    await shows(column("broken").getByRole("alert"), "the flux is missing");
    await button(column("mock"), "Allow").click();
    await shows(column("mock"), "Permission allowed.");
    await column("mock").getByRole("link").click();
    await shows(page.getByLabel("Conversation"), "Permission allowed.");
  });

  test("shows a session's wire trace and its agent's pool", async () => {
    const page = await openConsole(await sharedGateway({ agents: { traced: scripted({ trace: true }) } }));
    await startChat(page, "traced", "a needle");
    await shows(turn(page, 1).locator(".markdown"), "a needle");
    await page.getByRole("link", { name: "Trace", exact: true }).click();
    await page.getByLabel("Search the trace").fill("needle");
    await page.getByRole("button", { name: "session/prompt" }).click();
    await shows(page.locator(".trace pre"), '"text": "a needle"');

    await visit(page, "Agents");
    const card = page.getByRole("region", { name: "traced" });
    for (const text of ["healthy", "1 / 16", "median"]) await shows(card, text);
  });

  test("calls an agent healthy only once it has started, and gives a broken one's cause and fix", async () => {
    const folder = scratch();
    const flag = join(folder, "broken");
    writeFileSync(flag, "");
    const agents = { flaky: scripted({ env: { BROKEN_WHILE: flag } }) };
    const gateway = await sharedGateway({ agents, breaker: { failures: 1, reset: "200ms" } }, { folder });
    const page = await openConsole(gateway, { route: "agents" });
    const card = page.getByRole("region", { name: "flaky" });
    const run = () => gateway.fetch("/v2/runs", { json: { prompt: "hello" } });
    await shows(card, "not started");
    await run();
    const { fix } = (await (await gateway.fetch("/v2/agents")).json()).agents[0].lastFailure;
    for (const text of [
      "The next session tries it",
      "failing",
      "status 3",
      "the flux is missing",
      fix.replaceAll("`", ""),
    ])
      await shows(card, text);
    rmSync(flag);
    await run();
    await shows(card, "healthy");
    expect(await card.getByRole("alert").count()).toBe(0);
  });

  test("tells an admin, and nobody else, whose breaker is open", async () => {
    const gateway = await sharedUsers({ breaker: { failures: 1 } });
    const owner = await connect(gateway, { token: "owner" });
    await owner.prompt(await owner.newSession(), script(["exit", 1])).catch(() => {});
    // A start after the failure is what makes the agent look healthy.
    const stranger = await connect(gateway, { token: "stranger" });
    await Promise.all([stranger.newSession(), stranger.newSession()]);
    const cardOf = async (token) =>
      (await openConsole(gateway, { route: "agents", token })).getByRole("region", { name: "scripted" });

    const [admins, strangers] = [await cardOf("ops"), await cardOf("stranger")];
    await shows(admins, "failing for 1 user");
    await shows(admins.getByRole("listitem"), `${gateway.nameOf("owner")}: not tried for another`);
    await shows(strangers, "healthy");
    expect(await strangers.innerText()).not.toContain("owner");
  });

  test("says on the page and in the download that a trace has lost its beginning", async () => {
    const gateway = await sharedGateway({ agents: { traced: scripted({ trace: true }) } });
    const client = await connect(gateway);
    const id = await client.newSession();
    for (let round = 0; round < 3; round++) await client.prompt(id, script(["burst", 3700]));
    const page = await openConsole(gateway, { route: `sessions/${id}/trace` });
    await shows(page.locator(".trace > :first-child"), "Earlier messages were dropped");
    await page.getByLabel("Search the trace").fill("session/new");
    await shows(page.locator("search"), "0 of 10,");
    await shows(page.locator(".trace"), "Earlier messages were dropped");
    const [saved] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
    const [first] = readFileSync(await saved.path(), "utf8").split("\n");
    expect(JSON.parse(first)).toMatchObject({ gap: "trimmed" });
  });

  test("plots what was spent, and shows each user what is left of their own budget", async () => {
    const prices = { small: { input: 1000, output: 0 } };
    const gateway = await sharedUsers({ prices }, { budget: { usd: 2, per: "week" } });
    for (const [token, inputTokens] of Object.entries({ owner: 1500, stranger: 500 })) {
      const client = await connect(gateway, { token });
      const result = { stopReason: "end_turn", usage: { inputTokens, outputTokens: 0 } };
      await client.prompt(await client.newSession(), script(["result", result]));
    }
    const page = await openConsole(gateway, { route: "usage", token: "owner" });
    await shows(page.getByLabel("Spend"), "$1.50");
    await shows(page.getByLabel(`Budget of ${gateway.nameOf("owner")}`), "$0.50 left");
    const bar = page.locator(".bars li > div");
    const share = (await bar.boundingBox()).height / (await bar.locator("..").boundingBox()).height;
    const top = Number((await page.locator(".scale small").first().innerText()).slice(1));
    expect(share * top).toBeCloseTo(1.5, 1);

    const admin = await openConsole(gateway, { route: "usage", token: "ops" });
    await shows(admin.getByRole("row", { name: gateway.nameOf("stranger") }), "$0.50");
  });

  test("works behind a proxy that serves the gateway under a path", async () => {
    const proxy = createProxyServer({ target: (await serve()).url }).on("error", () => {});
    const unprefixed = (request) =>
      Object.assign(request, { url: request.url.split(/^\/tools/)[1] ?? "/outside" });
    const server = createServer((request, response) => proxy.web(unprefixed(request), response));
    server.on("upgrade", (request, socket) => proxy.ws(unprefixed(request), socket, {}));
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());

    const page = await openPage();
    await page.goto(`http://127.0.0.1:${server.address().port}/tools/ui`);
    await startChat(page, "mock", "hello");
    await shows(turn(page, 1), "That was turn 1.");
  });

  test("fits a phone and its fingers on every page, and remembers its theme", async () => {
    const page = await openConsole(await sharedGateway(), PHONE);
    const overflow = () =>
      page
        .locator("html, main, main section")
        .evaluateAll((all) => Math.max(...all.map((it) => it.scrollWidth - it.clientWidth)));
    const smallTargets = () =>
      page
        .locator("button:not(.link), select, input:not([type=checkbox]), nav a, .chip")
        .evaluateAll((all) =>
          all
            .filter((it) => it.checkVisibility() && Math.min(it.offsetWidth, it.offsetHeight) < 44)
            .map((it) => it.outerHTML),
        );
    await startChat(page, "mock", `trigger-permission ${"long".repeat(60)}`);
    await button(page, "Allow").waitFor();
    expect(await overflow()).toBe(0);
    expect(await smallTargets()).toEqual([]);
    const pages = {
      Sessions: "td",
      Approvals: ".diff",
      Compare: ".chip",
      Usage: ".empty, .bars",
      Agents: ".plot",
      "Audit log": "td",
    };
    for (const [name, content] of Object.entries(pages)) {
      await button(page, "Menu").click();
      await visit(page, name);
      await page.getByRole("heading", { name, level: 1 }).waitFor();
      await page.locator(content).first().waitFor();
      expect(await overflow(), name).toBe(0);
      expect(await smallTargets(), name).toEqual([]);
    }
    await button(page, "Menu").click();
    expect(await smallTargets()).toEqual([]);
    await page.goBack();
    await page.getByLabel("Pages").waitFor({ state: "hidden" });

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await button(page, "Menu").click();
    await button(page, "Switch light and dark").click();
    const dark = await background();
    await page.reload();
    expect(dark).not.toBe(light);
    expect(await background()).toBe(dark);
  });
});
