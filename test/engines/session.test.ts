import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { counted, refusal } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { ENGINE } from "../support/engines/engine.ts";
import { writeFiles } from "../support/folder.ts";
import { scripted, serve, until } from "../support/gateway.ts";

const configWith = (VERSION, timeouts = {}) => ({
  sandbox: ENGINE,
  agents: { scripted: scripted({ env: { RESTORE: "load", STATE_DIR: "{home}", VERSION } }) },
  policy: { default: "deny", rules: [{ kind: "edit", path: "src/**", action: "allow" }] },
  timeouts,
});

test("a session in a container meets the policy, follows a reload, hibernates and finishes in a drain", async () => {
  const gateway = await serve(configWith("1"));
  const file = (name) => join(gateway.workspace, name);
  writeFiles(gateway.workspace, { ".env": "KEY=canary\n", "src/a": "" });
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const say = async (...steps) => (await client.run(sessionId, ...steps)).text;

  const look = "command -v pg_ctl; cat .env 2>&-; ln -s /etc src/link";
  expect(await say(["shell", look])).toBe("/usr/local/bin/pg_ctl\n");
  const edit = (name) => say(["permission", { kind: "edit", locations: [{ path: file(name) }] }]);
  expect(await edit("src/a")).toBe("allow_once");
  expect([await edit("b"), await edit("src/link/passwd")]).toEqual(["reject_once", "reject_once"]);

  const turn = say(["say", " "], ["waitForFile", file("reloaded")], ["report"]);
  await client.said(" ");
  await gateway.reload(configWith("2", { idle: "500ms", sweep: "100ms" }));
  writeFileSync(file("reloaded"), "");
  expect(JSON.parse(await turn).env.VERSION).toBe("1");
  expect(await say(["shell", "echo $VERSION | tee /tmp/passing lasting"])).toBe("2\n");

  const status = async () => (await (await gateway.fetch("/v2/agents")).json()).agents[0];
  await until(async () => expect((await status()).pool.processes).toBe(0));
  const woken = await client.run(sessionId, ["shell", "cat /tmp/passing lasting 2>&- || :"]);
  expect(woken.text).toBe("2\n");
  expect(woken._meta?.["acp-gateway"]?.contextRebuilt).toBeUndefined();

  const last = say(["say", "begun"], ["waitForFile", file("finish")], ["burst", 5000]);
  await client.said("begun");
  const stopping = gateway.stop();
  await until(async () => expect((await gateway.fetch("/v2/ready")).status).toBe(503));
  await expect(client.newSession()).rejects.toMatchObject(refusal("shutting_down"));
  writeFileSync(file("finish"), "");
  expect([await last, await stopping]).toEqual([`begun${counted(5000)}`, 0]);
}, 120_000);
