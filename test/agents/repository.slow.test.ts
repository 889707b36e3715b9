import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { reviewAndPush, sessionOn } from "../support/checkouts.ts";
import { refusal } from "../support/clients/client.ts";
import { runCommand as cli } from "../support/clients/command.ts";
import { canRunRecipes, runRecipe } from "../support/clients/recipes.ts";
import { postRun, sessionsOf } from "../support/clients/runs.ts";
import { serve } from "../support/gateway.ts";
import { realAgents } from "../support/programs.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { startModel } from "../support/servers/model.ts";

const sumWith = (operator) => `exports.sum = (a, b) => a ${operator} b;\n`;
const PROJECT = {
  "sum.js": sumWith("-"),
  "test.js": 'require("node:assert").equal(require("./sum.js").sum(2, 3), 5);\n',
};
/** What each agent's model puts in place of the minus. */
const FIXES = { gemini: "%", claude: "+", codex: "<" };

test.skipIf(!canRunRecipes)(
  "the CI recipe takes a failing test to three agents and pushes the good fix, once",
  async () => {
    const remote = await gitServer(PROJECT);
    const models = [];
    const agents = {};
    for (const [agent, operator] of Object.entries(FIXES)) {
      const model = await startModel();
      model.answer(runCommand[agent](`sed -i 's/-/${operator}/' sum.js`), { text: ["Fixed."] });
      agents[agent] = realAgents(model)[agent];
      models.push(model);
    }
    const token = "token-of-ci";
    const gateway = await serve({
      sandbox: "auto",
      agents,
      auth: {
        tokens: [
          { name: "ci", token, git: { name: "CI", email: "ci@example.com" } },
          { name: "other", token: "token-of-the-other" },
        ],
      },
      repositories: { app: { url: remote.url, token: remote.token, verify: "node test.js" } },
      policy: { rules: [{ command: "sed *", user: "ci", action: "allow" }] },
      timeouts: { start: "2m" },
    });
    const job = () => runRecipe("overHttp", { url: gateway.url, token, task: "Fix the test.\n", jobId: "7" });

    const first = await job();
    expect(first).toMatchObject({ exitCode: 0, stderr: "" });
    const commit = remote.git("rev-parse", "agents/7");
    expect(first.stdout.split("\n")).toEqual([
      "gemini: verify_failed",
      "claude: succeeded",
      "codex: verify_failed",
      `Pushed ${commit} to agents/7`,
    ]);
    expect(remote.git("show", "agents/7:sum.js")).toBe(sumWith("+").trim());
    expect(remote.git("log", "--format=%an <%ae>", "main..agents/7")).toBe("CI <ci@example.com>");

    const sameRequest = () =>
      postRun(gateway, JSON.parse(first.read("run.json")), { "idempotency-key": "7" }, { token });
    const run = await sameRequest();
    for (const result of run.results) {
      expect(result).toMatchObject({
        text: expect.stringContaining("Fixed."),
        rejected: [],
        changes: { files: [{ path: "sum.js", status: "modified", additions: 1, deletions: 1 }] },
      });
      expect(result.usage.outputTokens).toBeGreaterThan(0);
    }
    expect(run.results[0].verify.output).toContain("AssertionError");

    const sessions = await sessionsOf(gateway, token);
    const sums = () =>
      Object.fromEntries(
        sessions.map(({ agent, cwd }) => [agent, readFileSync(join(cwd, "sum.js"), "utf8")]),
      );
    expect(sums()).toEqual({ gemini: sumWith("%"), claude: sumWith("+"), codex: sumWith("<") });
    const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: token };
    expect(await cli(["undo", run.results[0].sessionId], gateway.folder, env)).toMatchObject({ exitCode: 0 });
    expect(sums()).toEqual({ gemini: sumWith("-"), claude: sumWith("+"), codex: sumWith("<") });

    await gateway.restart("SIGKILL");
    const calls = models.map(({ requests }) => requests.length);
    expect(await job()).toMatchObject({ exitCode: 0, stdout: first.stdout });
    expect(await sameRequest()).toEqual(run);
    expect(models.map(({ requests }) => requests.length)).toEqual(calls);
    expect((await sessionsOf(gateway, token)).map(({ turns }) => turns)).toEqual([1, 1, 1]);
    expect(remote.git("rev-list", "--all", "--not", "main")).toBe(commit);
    expect(gateway.stderr).not.toContain(remote.token);
  },
  240_000,
);

test.for(["gemini", "claude", "codex"])(
  "%s takes a second round on a private repository, after main and its own branch have both moved",
  { timeout: 120_000 },
  async (agent) => {
    const remote = await gitServer(PROJECT);
    const repositories = { app: { url: remote.url, token: remote.token, verify: "node test.js" } };
    const policy = { network: agent === "gemini" ? "deny" : "open" };
    const { model, gateway, client } = await realSession(agent, { repositories, policy });
    const _meta = { "acp-gateway": { checkout: { repository: "app" } } };
    const answer = await client.call("session/new", { cwd: "/", mcpServers: [], _meta });
    const session = sessionOn(gateway, client, answer, "token-of-the-owner");
    model.answer(runCommand[agent]("sed -i 's/-/+/' sum.js"), { text: ["Fixed."] });
    await client.prompt(session.id, "Fix the test.");
    const { branch } = await reviewAndPush(remote, session);

    const base = remote.commitOnto("main", { "README.md": "Sums.\n" });
    remote.commitOnto(branch, { "sum.js": `// Adds two numbers.\n${sumWith("+")}` });
    const round = `git fetch && git merge --no-edit origin/${branch} && git merge --no-edit origin/main && sed -i 's/two numbers/them/' sum.js`;
    model.answer(runCommand[agent](round), { text: ["Merged."] });
    await client.prompt(session.id, "Bring in main, and mend the reviewer's comment.");
    expect(await session.verify()).toMatchObject({ exitCode: 0 });
    expect(await reviewAndPush(remote, session)).toMatchObject({ branch, base, paths: ["sum.js"] });
    expect(remote.git("show", `${branch}:sum.js`)).toBe(`// Adds them.\n${sumWith("+").trim()}`);
    expect(model.requests.join()).not.toContain(remote.token);
  },
);

test("a turn that Codex ends as usual, though its model refused it, is an error with the model's reason", async () => {
  const { model, prompt } = await realSession("codex");
  const refused = { error: { status: 400, message: "No such model." } };
  const failed = {
    ...refusal("model_failed"),
    message: expect.stringContaining("status 400, No such model."),
  };
  model.answer(refused);
  await expect(prompt("Fix it")).rejects.toMatchObject(failed);
  model.answer(runCommand.codex("touch half"), refused);
  await expect(prompt("Try again")).rejects.toMatchObject(failed);
  model.answer({ error: { status: 500 } }, { text: ["Fixed."] });
  expect(await prompt("Once more")).toMatchObject({ stopReason: "end_turn" });
});
