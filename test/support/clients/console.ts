import { expect } from "vitest";
import { until } from "../gateway.ts";
import { openPage } from "./browser.ts";

/** The console of a gateway, at `route`. With a token, it signs in first. */
export async function openConsole(gateway, { route = "", token = gateway.token, ...options } = {}) {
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

export function visit(page, name) {
  return page.getByLabel("Pages").getByRole("link", { name }).click();
}

export function messageBox(page) {
  return page.getByLabel("Message", { exact: true });
}

export async function startChat(page, agent, text) {
  await page.getByLabel("Agent", { exact: true }).selectOption(agent);
  await send(page, text);
  await turn(page, 1).waitFor();
}

export async function send(page, text) {
  await messageBox(page).fill(text);
  await button(page, "Send").click();
}

export function button(within, name) {
  return within.getByRole("button", { name, exact: true });
}

export function link(within, name) {
  return within.getByRole("link", { name, exact: true });
}

export function turn(within, number) {
  return within.getByLabel(`Turn ${number}`, { exact: true });
}

/** Waits until the element's text holds this. */
export function shows(locator, text) {
  return until(async () => expect(await locator.innerText()).toContain(text), 30_000);
}

/** Waits until a turn has ended, and the next can be sent. */
export function idle(page) {
  return button(page, "Stop").waitFor({ state: "hidden" });
}

/** Waits until what `read` gives equals this. */
export function becomes(read, expected) {
  return until(async () => expect(await read()).toEqual(expected), 30_000);
}

/** A client's handlers that leave each permission request to someone else. */
export const neverAnswers = { requestPermission: () => new Promise(() => {}) };

export const PHONE = { viewport: { width: 360, height: 700 }, hasTouch: true, isMobile: true };

/** Goes to one of a session's tabs. */
export function tab(page, name) {
  return page.getByLabel("Views").getByRole("link", { name }).click();
}
