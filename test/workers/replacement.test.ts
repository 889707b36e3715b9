import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectRaw } from "../support/clients/raw-client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { describeUnder } from "../support/sandboxes.ts";

test("a killed helper process opens no circuit breaker", async () => {
  const gateway = await serve();
  const client = await connectRaw(gateway);
  const sessions = await Promise.all([0, 1, 2].map(() => client.newSession()));
  const { pid } = await client.report(sessions[0]);
  const turns = sessions.map((id) => client.run(id, ["say", id], ["hang"]).catch((error) => error));
  for (const id of sessions) await client.said(id);
  process.kill(Number(/^PPid:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]), "SIGKILL");
  for (const error of await Promise.all(turns)) expect(error.message).toContain("The agent is not at fault");
  expect((await client.run(sessions[0], ["say", "back"])).text).toBe("back");
});

test("a reload keeps a worker whose spec is the same, and replaces one whose spec is not", async () => {
  const gateway = await serve();
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const pidAfter = async (config) => {
    await gateway.reload(config);
    return (await client.report(sessionId)).pid;
  };
  const { pid } = await client.report(sessionId);
  expect(await pidAfter({ policy: { default: "deny" }, timeouts: { stall: "1h" } })).toBe(pid);
  await gateway.reload({ policy: { sensitivePaths: ["plans.txt"] } });
  expect((await (await gateway.fetch("/v2/agents")).json()).agents[0].lastStartedAt).toBeNull();
  expect((await client.report(sessionId)).pid).not.toBe(pid);
});

test("removing a user with a token file, or renaming another in git, leaves a third user's worker", async () => {
  const folder = scratch();
  const entry = (name, more) => {
    writeFileSync(join(folder, name), name);
    return { name, token: `\${file:${join(folder, name)}}`, ...more };
  };
  const gateway = await serve({ auth: { tokens: ["ann", "bob", "cat"].map((name) => entry(name)) } });
  const client = await connectRaw(gateway, { token: "ann" });
  const sessionId = await client.newSession();
  const { pid } = await client.report(sessionId);
  await gateway.reload({ auth: { tokens: [entry("bob", { git: { name: "Bob" } }), entry("ann")] } });
  expect((await gateway.fetch("/v2/sessions", { token: "cat" })).status).toBe(401);
  expect((await client.report(sessionId)).pid).toBe(pid);
});

test("a reload closes an open circuit only if it changes what all workers start with", async () => {
  const config = { agents: { broken: { command: "false", pool: { warm: 0 } } }, breaker: { failures: 1 } };
  const gateway = await serve(config);
  const stateAfter = async (more) => {
    await gateway.reload({ ...config, ...more });
    const { agents } = await (await gateway.fetch("/v2/agents")).json();
    return agents.find(({ name }) => name === "broken").breaker.state;
  };
  await expect(connectRaw(gateway)).rejects.toThrow("exited with status 1");
  expect(await stateAfter({ policy: { default: "deny" } })).toBe("open");
  expect(await stateAfter({ policy: { sensitivePaths: ["plans.txt"] } })).toBe("closed");
});

describeUnder("bubblewrap", (sandbox) => {
  test("after a reload, no spare has the old masks or the old git identity", async () => {
    const config = (name, sensitivePaths) => ({
      sandbox,
      agents: { scripted: scripted({ pool: { warm: 1 } }) },
      auth: { tokens: [{ name: "ann", token: "ann", git: { name } }] },
      policy: { sensitivePaths },
      logLevel: "debug",
    });
    const gateway = await serve(config("Before", []));
    writeFileSync(join(gateway.workspace, "plans.txt"), "secret\n");
    const client = await connectRaw(gateway, { token: "ann" });
    let used = 0;
    const seenAfter = async (next) => {
      const starts = () => gateway.logs.filter(({ msg }) => msg === "worker started").length;
      await until(() => expect(starts()).toBeGreaterThan(used));
      await gateway.reload(next);
      const { text } = await client.run(await client.newSession(), [
        "shell",
        "git config user.name; cat plans.txt || :",
      ]);
      used += 2;
      return text;
    };
    expect(await seenAfter(config("After", []))).toBe("After\nsecret\n");
    expect(await seenAfter(config("After", ["plans.txt"]))).toBe("After\n");
  });
});
