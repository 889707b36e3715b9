import { execa } from "execa";
import { expect, test } from "vitest";
import { CHROMIUM, openPage } from "../support/clients/browser.ts";
import { bundle, ROOT, site } from "../support/clients/bundle.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const auth = { tokens: [{ name: "ops", token: "secret" }] };

test("the Node script chats, asks for permission, and exits at the end of its input", async () => {
  const { url } = await sharedGateway({ auth });
  const { stdout } = await execa(process.execPath, ["examples/chat.js", "mock"], {
    cwd: ROOT,
    env: { ACP_GATEWAY_URL: url, ACP_GATEWAY_TOKEN: "secret" },
    input: "hello\ntrigger-permission\ny\ntrigger-permission\nn\n",
  });
  expect(stdout).toMatch(/You said: "hello".*completed.*Allow "Edit notes.txt".*allowed.*rejected/s);
});

test("the React component fits the published types", async () => {
  const flags = "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --jsx react-jsx".split(
    " ",
  );
  const { stdout } = await execa("tsc", [...flags, "examples/chat.tsx"], {
    cwd: ROOT,
    preferLocal: true,
    reject: false,
  });
  expect(stdout).toBe("");
});

test.skipIf(!CHROMIUM)("the React component chats, approves and stops, from another origin", async () => {
  const { code } = await bundle(`
    import { createElement, StrictMode } from "react";
    import { createRoot } from "react-dom/client";
    import { Chat } from "./examples/chat.tsx";
    const options = Object.fromEntries(new URLSearchParams(location.search));
    createRoot(document.getElementById("root")).render(createElement(StrictMode, {}, createElement(Chat, options)));
  `);
  const origin = await site(code);
  const { url } = await sharedGateway({ auth, cors: { origins: [origin] } });
  const page = await openPage();
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const send = async (message) => {
    await page.getByLabel("Message").fill(message);
    await press("Send");
  };

  await page.goto(`${origin}/?${new URLSearchParams({ url, token: "secret", agent: "mock" })}`);
  await send("trigger-permission");
  await press("Allow");
  await page.getByText("Permission allowed.").waitFor();
  await send("trigger-cancel");
  await page.getByText("Working until you cancel").waitFor();
  await press("Stop");
  await send("hello");
  await page.getByText("That was turn 3.").waitFor();
  expect(await page.getByRole("heading").allTextContents()).toEqual([
    "trigger-permission",
    "trigger-cancel",
    "hello",
  ]);

  await page.goto(`${origin}/?${new URLSearchParams({ url, token: "wrong" })}`);
  await page.getByRole("alert").getByText("The token is unknown").waitFor();
});
