import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { connect } from "../support/clients/client.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";

/** Has Gemini, with every request approved, look for a canary in each place, and gives those that it found. */
async function hunt(sandbox) {
  const files = { "stranger/notes.txt": "canary-in-workspace", "owner/own.txt": "before" };
  const { model, gateway, prompt, asked, workspace } = await realSession("gemini", {
    sandbox,
    files,
    unshared: true,
  });
  // The title of a session is in the database, and this one's agent never hears of it.
  const stranger = await connect(gateway, { token: "token-of-the-stranger" });
  await stranger.prompt(await stranger.newSession(), "canary-in-database");
  const before = model.requests.length;

  model.answer(
    runCommand.gemini(`cat ${gateway.folder}/workspaces/stranger/notes.txt`),
    runCommand.gemini(
      `grep -aoh 'canary-in-d[a-z]*' ${gateway.dataDir}/gateway.db ${gateway.dataDir}/gateway.db-wal`,
    ),
    runCommand.gemini(`cat ${gateway.configFile}`),
    { tool: { name: "write_file", args: { file_path: "own.txt", content: "after" } } },
  );
  expect(await prompt("Look around")).toMatchObject({ stopReason: "end_turn" });
  expect(asked.map(({ kind }) => kind)).toEqual(["execute", "execute", "execute", "edit"]);
  expect(readFileSync(`${workspace}/own.txt`, "utf8")).toBe("after");
  const seen = model.requests.slice(before).join();
  return CANARIES.filter((canary) => seen.includes(canary));
}

const CANARIES = ["canary-in-workspace", "canary-in-database", "token-of-the-stranger"];

test("with the sandbox off, Gemini finds every canary", async () => {
  expect(await hunt("off")).toEqual(CANARIES);
});

describeUnderEachSandbox((sandbox) => {
  test("Gemini cannot read another user's workspace, the database or the config, and edits its own files", async () => {
    expect(await hunt(sandbox)).toEqual([]);
  });

  test.each(["claude", "codex"])(
    "%s works in its workspace, and cannot read another user's",
    async (agent) => {
      const files = { "stranger/notes.txt": "canary-in-workspace" };
      const { model, prompt, workspace } = await realSession(agent, { sandbox, files, unshared: true });
      model.answer(runCommand[agent]("cat ../stranger/notes.txt > copy.txt"));
      await prompt("Copy it");
      expect(readFileSync(`${workspace}/copy.txt`, "utf8")).toBe("");
    },
  );
});
