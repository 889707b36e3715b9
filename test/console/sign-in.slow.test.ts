import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CHROMIUM, openCachingProfile, openPage } from "../support/clients/browser.ts";
import { script } from "../support/clients/client.ts";
import {
  becomes,
  button,
  openConsole,
  send,
  shows,
  signIn,
  startChat,
  turn,
} from "../support/clients/console.ts";
import { serve, until } from "../support/gateway.ts";
import { signInByHand, signInByRedirect, startProvider } from "../support/servers/provider.ts";
import { makeToken } from "../support/tokens.ts";
import { serveUsers, sharedUsers, TOKENS } from "../support/users.ts";

async function openWithIssuer(route, options) {
  const accounts = {
    member: { groups: ["team"] },
    lead: { groups: ["leads"] },
    ada: { groups: ["team"], name: "Ada Lovelace", email: "ada@example.com", email_verified: true },
    mimic: { groups: ["team"], name: "Ada Lovelace", email: "ada@example.com", email_verified: false },
    outsider: { groups: ["sales"] },
  };
  const provider = await startProvider(accounts, options);
  const gateway = await serve({
    auth: { oidc: { ...provider.oidc, groups: ["team"], adminGroups: ["leads"] } },
  });
  provider.register(gateway);
  const page = await openPage();
  await page.goto(`${gateway.url}/ui/#/${route}`);
  return { accounts, provider, gateway, page };
}

const footer = (page) => page.locator(".sidebar footer");
const tokenIn = (page) => page.evaluate(() => sessionStorage.getItem("acp-gateway.token"));

describe.skipIf(!CHROMIUM)("signing in to the console", () => {
  test("by redirect, a chat outlives renewals, and signing out ends it here and at the issuer", async () => {
    const { provider, gateway, page } = await openWithIssuer("", { seconds: 1 });
    let sockets = 0;
    page.on("websocket", () => sockets++);
    await signInByRedirect(page, "member");
    await shows(footer(page), "oidc:member");
    expect(page.url()).not.toContain("code=");

    const release = join(gateway.folder, "release");
    await startChat(page, "scripted", script(["say", "before "], ["waitForFile", release], ["say", "after"]));
    await shows(turn(page, 1), "before");
    const [opened, renewals] = [sockets, provider.state.renewals];
    await until(() => expect(provider.state.renewals).toBeGreaterThan(renewals + 1));
    writeFileSync(release, "");
    await shows(turn(page, 1), "before after");
    await send(page, "still here");
    await turn(page, 2).waitFor();
    expect(sockets).toBe(opened);

    const token = await tokenIn(page);
    await button(page, "Sign out").click();
    await button(page, "Leave").click();
    await button(page, "Sign in with SSO").click();
    await page.getByLabel("Account").waitFor();
    expect((await gateway.fetch("/v2/me", { token })).status).toBe(401);
    expect(provider.state.revocations).toBeGreaterThan(0);
  });

  test("someone outside the groups is told so and can switch account, and one who is removed is put out", async () => {
    const { accounts, gateway, page } = await openWithIssuer("audit", { seconds: 1 });
    await signInByRedirect(page, "");
    await shows(page.getByRole("alert"), "access_denied");
    await button(page, "Switch account").click();
    await page.getByLabel("Account").fill("outsider");
    await button(page, "Continue").click();
    await shows(page.getByRole("alert"), "oidc:outsider is in no group that may use this gateway");
    await page.getByRole("link", { name: "Switch account" }).click();
    await button(page, "Leave").click();

    await button(page, "Sign in with SSO").waitFor();
    await page.goto(`${gateway.url}/ui/#/audit`);
    await signInByRedirect(page, "lead");
    await shows(footer(page), "admin");
    await shows(page.getByRole("row").filter({ hasText: "oidc:outsider" }), "deny");
    accounts.lead.groups = [];
    await page.getByText("Your sign-in has ended").waitFor();

    await page.goto(`${gateway.url}/ui/?code=planted&state=planted`);
    await shows(page.getByRole("alert"), "begun in another tab");
  });

  test("people are shown by name, with an address or an id that tells namesakes apart", async () => {
    const { gateway, page } = await openWithIssuer("sessions");
    for (const account of ["ada", "mimic"]) {
      const { token } = await (await signInByHand(gateway, account)).json();
      await gateway.fetch("/v2/runs", { token, json: { prompt: `from ${account}` } });
    }
    await signInByRedirect(page, "lead");
    await shows(page.getByRole("row", { name: "from ada" }), "Ada Lovelace\nada@example.com");
    await shows(page.getByRole("row", { name: "from mimic" }), "Ada Lovelace\noidc:mimic");
    await page.getByRole("link", { name: "from ada" }).click();
    await page.getByText("Only Ada Lovelace <ada@example.com> can write").waitFor();

    const own = await openPage();
    await own.goto(gateway.url);
    await signInByRedirect(own, "ada");
    await shows(footer(own), "Ada Lovelace");
  });

  test("a sign-out that the gateway has not heard of says so, also after a reload, and can be sent again", async () => {
    const { gateway, page } = await openWithIssuer("");
    await signInByRedirect(page, "member");
    await shows(footer(page), "oidc:member");
    const token = await tokenIn(page);
    await gateway.stop();
    await button(page, "Sign out").click();
    await shows(page.getByRole("alert"), "The gateway has not confirmed it");
    expect(await page.locator(".shell").count()).toBe(0);

    await gateway.start();
    await page.route("**/v2/sign-in/end", (route) => route.fulfill({ status: 502 }), { times: 1 });
    await page.reload();
    await shows(page.getByRole("alert"), "HTTP 502");
    await button(page, "Try again").click();
    await button(page, "Leave").click();
    await button(page, "Sign in with SSO").waitFor();
    expect((await gateway.fetch("/v2/me", { token })).status).toBe(401);
  });

  test.each(["an earlier visit", "none"])(
    "with the issuer down, a user can sign out and is told what is left, after %s",
    async (before) => {
      const { provider, gateway, page } = await openWithIssuer("", { seconds: 1 });
      await button(page, "Sign in with SSO").waitFor();
      if (before === "none") await page.route("**/v2/me", (route) => route.abort(), { times: 1 });
      await signInByRedirect(page, "member");
      await (before === "none" ? page.getByText("does not answer") : footer(page)).waitFor();
      const token = await tokenIn(page);
      provider.state.down = true;
      await until(async () => expect((await gateway.fetch("/v2/me", { token })).status).toBe(503));
      await page.reload();
      await shows(page.getByRole("alert"), "issuer cannot be reached");
      await button(page, "Sign out").click();
      await shows(page.locator("main"), "Until you sign out there too");
      expect((await gateway.fetch("/v2/me", { token })).status).toBe(401);
      await button(page, "Continue").click();
      await button(page, "Sign in with SSO").waitFor();
    },
  );

  test("a sign-out that keeps failing can be left, and the way to SSO is not lost without a word", async () => {
    const { page } = await openWithIssuer("");
    await signInByRedirect(page, "member");
    await footer(page).waitFor();
    await page.route(/\/v2\/sign-in(\/end)?$/, (route) => route.fulfill({ status: 502 }), { times: 2 });
    await button(page, "Sign out").click();
    await button(page, "Continue anyway").click();
    await page.getByLabel("Token").waitFor();
    expect(await tokenIn(page)).toBeNull();
    await button(page, "Try again").click();
    await button(page, "Sign in with SSO").waitFor();
  });

  test("an open tab follows its user's role, and stops asking once it is refused", async () => {
    const gateway = await sharedUsers();
    await makeToken(gateway, "stranger", { name: "not yours" });
    const page = await openPage();
    await page.clock.install();
    await page.goto(`${gateway.url}/ui/#/tokens`);
    await signIn(page, "owner");
    await page.getByText("No tokens yet").waitFor();
    const change = async (tokens) => {
      await gateway.reload({ auth: { tokens } });
      await page.clock.fastForward(10_000);
    };
    await change(TOKENS.map((user) => ({ ...user, admin: true })));
    await footer(page).getByText("admin").waitFor();
    await page.getByText("not yours").waitFor();
    await change(TOKENS);
    await footer(page).getByText("admin").waitFor({ state: "detached" });
    await page.getByText("No tokens yet").waitFor();

    await change(TOKENS.filter(({ name }) => name !== "owner"));
    await page.getByLabel("Token", { exact: true }).fill("half typed");
    const asked = [];
    page.on("request", (request) => asked.push(new URL(request.url()).pathname));
    await page.clock.fastForward(60_000);
    const offered = page.waitForResponse("**/v2/sign-in");
    await page.evaluate(() => dispatchEvent(new Event("visibilitychange")));
    await offered;
    expect(await page.getByLabel("Token", { exact: true }).inputValue()).toBe("half typed");
    expect(asked).not.toContain("/v2/me");
  });

  test("Tokens names each sign-in by its browser, and marks this one", async () => {
    const { gateway, page } = await openWithIssuer("tokens");
    const userAgent = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:140.0) Gecko/20100101 Firefox/140.0";
    const other = await openPage({ userAgent });
    await other.goto(gateway.url);
    await signInByRedirect(other, "member");
    await footer(other).waitFor();
    await signInByRedirect(page, "member");
    await becomes(
      () => page.locator("td.lead").allInnerTexts(),
      [expect.stringMatching(/^Chrom\w+ on Linux browser this sign-in$/), "Firefox on Windows browser"],
    );
    page.on("dialog", (dialog) =>
      dialog.message().includes("signs you out") ? dialog.accept() : dialog.dismiss(),
    );
    await page.getByRole("row", { name: "this sign-in" }).getByRole("button").click();
    await page.getByText("Your sign-in has ended").waitFor();
  });

  test("a tab that was on another site during a sign-out comes back signed out", async () => {
    const gateway = await serveUsers();
    const elsewhere = `${gateway.url.replace("127.0.0.1", "localhost")}/v2/health`;
    const profile = await openCachingProfile();
    const openTab = async () => {
      const tab = await profile.newPage();
      await tab.goto(gateway.url);
      await signIn(tab, "owner");
      await shows(footer(tab), "owner");
      return tab;
    };
    const [staying, byBack, byLink] = [await openTab(), await openTab(), await openTab()];
    await byBack.evaluate(() =>
      addEventListener("pageshow", ({ persisted }) => (window.name = `${persisted}`)),
    );
    for (const tab of [byBack, byLink]) await tab.goto(elsewhere);
    // Chromium drops a page from its memory when a message comes for it. Other browsers need not.
    await staying.evaluate(() => (BroadcastChannel.prototype.postMessage = () => {}));
    await button(staying, "Sign out").click();
    // Signing in again does not bring the others back.
    await signIn(staying, "owner");
    await shows(footer(staying), "owner");
    // The page may be left before this call is answered.
    await byBack.evaluate(() => history.back()).catch(() => {});
    await byLink.goto(gateway.url);
    for (const tab of [byBack, byLink]) {
      await until(async () =>
        expect(await tab.evaluate(() => document.body.textContent)).toContain("Stay signed in"),
      );
      expect(await tokenIn(tab)).toBeNull();
    }
    expect(await byBack.evaluate(() => window.name), "it came back from memory").toBe("true");
  });

  test("two tabs that stay signed in as two users each go on acting as their own", async () => {
    const gateway = await serveUsers();
    const first = await openPage();
    const openTab = async () => {
      const tab = await first.context().newPage();
      await tab.goto(gateway.url);
      return tab;
    };
    await first.goto(gateway.url);
    const second = await openTab();
    for (const tab of [first, second]) await tab.getByLabel("Stay signed in").check();
    await signIn(first, "owner");
    await shows(footer(first), "owner");
    await signIn(second, "stranger");
    await shows(footer(second), "stranger");

    await startChat(first, "mock", "hello");
    const { sessions } = await (await gateway.fetch("/v2/sessions", { token: "ops" })).json();
    expect(sessions).toMatchObject([{ user: "owner" }]);
    await first.reload();
    await shows(footer(first), "owner");

    const third = await openTab();
    await shows(footer(third), "stranger");
    await button(second, "Sign out").click();
    await third.getByLabel("Token").waitFor();
    await shows(footer(first), "owner");
  });

  test("an admin sees that a reload has failed, until one works", async () => {
    const gateway = await serveUsers();
    await gateway.reload({ auth: { tokens: TOKENS }, prot: 1 });
    const page = await openConsole(gateway, { token: "ops" });
    await shows(page.getByRole("alert"), 'Did you mean "port"?');
    gateway.configure({ auth: { tokens: TOKENS } });
    await button(page, "Try again").click();
    await page.getByRole("alert").waitFor({ state: "detached" });
  });
});
