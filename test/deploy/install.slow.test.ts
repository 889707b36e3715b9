import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { AcpHttpClient } from "acp-http-client";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { version } from "../../src/package.ts";
import { folderWith } from "../support/folder.ts";
import { freshRepository, run } from "../support/install.ts";

async function serve(program) {
  const gateway = execa(program, ["serve", "--port", "0"], {
    cwd: folderWith(),
    env: { PATH: process.env.PATH, HOME: folderWith() },
    extendEnv: false,
    reject: false,
  });
  onTestFinished(async () => {
    gateway.kill();
    await gateway;
  });
  let output = "";
  return new Promise((resolve, reject) => {
    gateway.then(({ message }) => reject(new Error(message)));
    for (const stream of [gateway.stdout, gateway.stderr]) {
      stream.on("data", (chunk) => {
        output += chunk;
        const [address] = /http:\/\/127\.0\.0\.1:\d+(?=\D)/.exec(output) ?? [];
        if (address) resolve(address);
      });
    }
  });
}

async function replyFrom(program) {
  let reply = "";
  const sessionUpdate = async ({ update }) => {
    if (update.sessionUpdate === "agent_message_chunk") reply += update.content.text;
  };
  const baseUrl = await serve(program);
  expect((await fetch(`${baseUrl}/ui/`)).headers.get("content-type")).toContain("text/html");
  const client = new AcpHttpClient({ baseUrl, client: { sessionUpdate } });
  const _meta = { "sandboxagent.dev": { agent: "mock" } };
  await client.initialize({ _meta });
  const { sessionId } = await client.newSession({ cwd: "/", mcpServers: [], _meta });
  await client.prompt({ sessionId, prompt: [{ type: "text", text: "hello" }] });
  await client.disconnect();
  return reply;
}

describe("installed outside the checkout", { timeout: 600_000 }, () => {
  test("from npm pack, it serves a turn, and the library loads and has types", async () => {
    const project = folderWith({ "package.json": "{}" });
    await run(await freshRepository(), "npm", "pack", "--pack-destination", project);
    await run(project, "npm", "install", `./acp-gateway-${version}.tgz`);
    expect(await replyFrom(join(project, "node_modules/.bin/acp-gateway"))).toContain('You said: "hello"');

    const installed = join(project, "node_modules/acp-gateway");
    const { exports } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
    for (const entry of ["", "/client"]) {
      await run(project, process.execPath, "--eval", `import("acp-gateway${entry}")`);
      expect(existsSync(join(installed, exports[`.${entry}`].types))).toBe(true);
    }
  });

  test("from a git URL, it serves a turn", async () => {
    const project = folderWith({ "package.json": "{}" });
    await run(project, "npm", "install", `git+file://${await freshRepository()}`);
    expect(await replyFrom(join(project, "node_modules/.bin/acp-gateway"))).toContain('You said: "hello"');
  });

  test("globally from a git URL, it serves a turn", async () => {
    const prefix = folderWith();
    await run(
      prefix,
      "npm",
      "install",
      "--global",
      "--prefix",
      prefix,
      `git+file://${await freshRepository()}`,
    );
    expect(await replyFrom(join(prefix, "bin/acp-gateway"))).toContain('You said: "hello"');
  });
});
