import { expect } from "vitest";
import { openPage } from "./browser.ts";
import { until } from "./gateway.ts";

/** The console of a gateway, at `route`. With a token, it signs in first. */
export async function openConsole(gateway, { route = "", token, ...options } = {}) {
  const page = await openPage(options);
  await page.goto(`${gateway.url}/ui/#/${route}`);
  if (token) await signIn(page, token);
  await page.locator(".shell").waitFor();
  return page;
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await button(page, "Sign in").click();
}

export async function startChat(page, agent, text) {
  await page.getByLabel("Agent", { exact: true }).selectOption(agent);
  await send(page, text);
  await turn(page, 1).waitFor();
}

export async function send(page, text) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await button(page, "Send").click();
}

export function button(within, name) {
  return within.getByRole("button", { name, exact: true });
}

export function turn(within, number) {
  return within.getByLabel(`Turn ${number}`, { exact: true });
}

/** Waits until the element's text holds this. */
export function shows(locator, text) {
  return until(async () => expect(await locator.innerText()).toContain(text), 30_000);
}
