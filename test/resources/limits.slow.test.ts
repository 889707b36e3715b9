import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const GREEDY = {
  command: process.execPath,
  args: [fileURLToPath(new URL("../support/agents/greedy.mjs", import.meta.url))],
  pool: { warm: 0 },
};

describeUnderEachSandbox((sandbox) => {
  test.each([
    { key: "memory", limit: "200MB" },
    { key: "cpu", limit: "1s" },
    { key: "openFiles", limit: 64 },
  ])(
    "a worker over limits.$key is stopped, its client is told why, and the session goes on",
    async ({ key, limit }) => {
      const agents = { greedy: { ...GREEDY, limits: { [key]: limit } } };
      const client = await connect(await sharedGateway({ sandbox, agents, timeouts: { sweep: "100ms" } }));
      const sessionId = await client.newSession();
      await expect(client.prompt(sessionId, key)).rejects.toMatchObject({
        data: { code: "agent_exited" },
        message: expect.stringContaining(`agents.greedy.limits.${key}`),
      });
      expect(await client.prompt(sessionId, "nothing")).toMatchObject({ stopReason: "end_turn" });
    },
  );
});

test("limits.memory still holds for the turn of an agent that a reload has removed", async () => {
  const settings = { timeouts: { sweep: "100ms" } };
  const gateway = await serve({
    ...settings,
    agents: { leaving: scripted({ limits: { memory: "150MB" } }) },
  });
  const client = await connect(gateway);
  const sessionId = await client.newSession();
  const go = join(gateway.folder, "go");
  const hold = `env -i ${process.execPath} -e 'held = Buffer.alloc(200e6, 1); setTimeout(() => {}, 10000)'`;
  const turn = client
    .prompt(sessionId, script(["say", "begun"], ["waitForFile", go], ["shell", hold]))
    .catch((error) => error);
  await until(() => expect(client.text(sessionId)).toBe("begun"));
  await gateway.reload({ ...settings, agents: { other: scripted() } });
  writeFileSync(go, "");
  expect(await turn).toMatchObject({ message: expect.stringContaining("agents.leaving.limits.memory") });
});
