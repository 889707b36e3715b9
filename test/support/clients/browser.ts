import { chromium } from "playwright-core";
import { onTestFinished } from "vitest";
import { systemProgram } from "../system-programs.ts";
import { onWorkerEnd } from "../vitest-worker.ts";

/** Use it as `describe.skipIf(!CHROMIUM)`. */
export const CHROMIUM = systemProgram("chromium");

// Chromium calls home unless it is told not to.
const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

let launching;
onWorkerEnd(async () => (await launching)?.close());

/** A page in a new profile, until the test ends. An uncaught error in any of its tabs fails the test. */
export async function openPage(options = {}) {
  launching ??= chromium.launch({ executablePath: CHROMIUM, args: FLAGS });
  const context = await (await launching).newContext(options);
  context.setDefaultTimeout(30_000);
  const errors = [];
  context.on("weberror", (event) => errors.push(event.error()));
  onTestFinished(async () => {
    await context.close();
    if (errors.length > 0) throw errors[0];
  });
  return context.newPage();
}

/** A profile in a browser of the test's own, in which Back can bring a page back from memory, as in a user's. */
export async function openCachingProfile() {
  const ignoreDefaultArgs = ["--disable-back-forward-cache"];
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: FLAGS, ignoreDefaultArgs });
  onTestFinished(() => browser.close());
  return browser.newContext();
}
