import { existsSync, readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { MODEL_KEY } from "../support/programs.ts";
import { realSession, runCommand } from "../support/real-session.ts";

test.each([
  { agent: "gemini", safeModes: ["default", "plan"] },
  { agent: "claude", safeModes: ["default", "plan"] },
  { agent: "codex", safeModes: ["read-only"] },
])("$agent offers only modes that ask, and runs a command once approved", async ({ agent, safeModes }) => {
  const { model, gateway, client, sessionId, prompt, asked, workspace } = await realSession(agent, {
    unshared: true,
  });
  const { modes } = await client.load(sessionId);
  expect(modes.availableModes.map(({ id }) => id)).toEqual(safeModes);
  expect(modes.currentModeId).toBe(safeModes[0]);

  model.answer(runCommand[agent]("touch made.txt"), { text: ["It is ", "made."] });
  const answer = await prompt("Make a file");
  expect(answer).toMatchObject({ stopReason: "end_turn", text: expect.stringMatching(/It is made\.$/) });
  expect(asked).toMatchObject([{ kind: "execute" }]);
  expect(existsSync(`${workspace}/made.txt`)).toBe(true);

  await gateway.stop();
  const stored = readdirSync(gateway.dataDir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => `${entry.parentPath}/${entry.name}`);
  expect(stored.filter((file) => readFileSync(file).includes(MODEL_KEY))).toEqual([]);
});
