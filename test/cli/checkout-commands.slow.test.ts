import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { canRunRecipes, runRecipe } from "../support/clients/recipes.ts";
import { sessionsOf } from "../support/clients/runs.ts";
import { viaBridge } from "../support/clients/transports.ts";
import { CLI, scripted, until } from "../support/gateway.ts";
import { gitIn } from "../support/servers/git-server.ts";

const app = { verify: "test -f fixed || { echo not fixed; exit 3; }" };
const cli = (gateway, args, env) =>
  runCommand(args, gateway.folder, {
    ACP_GATEWAY_URL: gateway.url,
    ACP_GATEWAY_TOKEN: gateway.token,
    ...env,
  });

test("run, diff | git apply, undo and push take a change from a ref to a laptop and a branch", async () => {
  const { gateway, remote } = await withRepository({ app });
  remote.commit({ "topic.txt": "topic\n" }, "topic");
  const work = String.raw`printf '\0\377\1' > fixed; printf 'caf\351\r\n' > 'odd name'; chmod +x a.txt; mv src/b.txt c.txt; echo K=1 > .env`;
  const first = await cli(gateway, ["run", script(["shell", work]), "--repository", "app", "--ref", "topic"]);
  expect(first.exitCode, first.stderr).toBe(1);
  expect(first.stderr).toContain("✗ A push would lack some of the work: .env is a sensitive file");
  expect(first.stderr).toMatch(/Cloning app…\n✓ verify passed\n4 files changed, and 1 sensitive left out\n/);
  expect(first.stderr).toContain("R src/b.txt → c.txt +0 -0\nA fixed binary");
  const [, id] = /--session (\S+)/.exec(first.stderr);

  const diff = cli(gateway, ["diff", id]);
  await diff.pipe(execa("git", ["apply"], { cwd: remote.work }));
  expect((await diff).stderr).toContain("1 sensitive left out");
  expect(readFileSync(join(remote.work, "fixed"))).toEqual(Buffer.from([0, 255, 1]));
  gitIn(remote.work, "add", "--all");

  // Under a Node parent, a script's stdout is a socket, which its next command must find open.
  const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: gateway.token };
  const inScript = await execa("sh", ["-c", '"$@"; echo next', "sh", process.execPath, CLI, "diff", id], {
    env,
  });
  expect(inScript.stdout).toMatch(/^diff --git.*next$/s);

  const second = await cli(gateway, ["run", script(["shell", "rm fixed"]), "--session", id, "--json"]);
  expect(second.exitCode).toBe(1);
  expect(JSON.parse(second.stdout).results).toMatchObject([
    { stopReason: "end_turn", checkout: { ref: "topic" }, verify: { exitCode: 3, output: "not fixed\n" } },
  ]);
  expect((await cli(gateway, ["diff", id, "--stat", "--turn", "2"])).stdout).toBe(
    "D fixed binary\n1 file changed",
  );
  expect((await cli(gateway, ["undo", id])).stdout).toMatch(/^A fixed binary\n.* before turn 2\./);

  const tree = (await cli(gateway, ["diff", id, "--stat"])).stdout.match(/--tree (\w+)/)[1];
  const pushed = await cli(gateway, [
    "push",
    id,
    "--branch",
    "agents/fix",
    "-m",
    "Fix it",
    "--leave-out",
    "--tree",
    tree,
  ]);
  expect(pushed.stdout).toBe(`Pushed ${remote.git("rev-parse", "--short=12", "agents/fix")} to agents/fix.`);
  expect(remote.git("log", "--format=%s %T", "topic..agents/fix")).toBe(
    `Fix it ${gitIn(remote.work, "write-tree")}`,
  );

  for (const [args, cause] of [
    [["push", id, "--branch", "main"], "pushBranches"],
    [["push", id], "--leave-out"],
    [["undo", id, "--turn", "0"], "from 1"],
    [["diff", "gone"], "no session"],
    [["run", "x", "--ref", "topic"], "--ref needs --repository"],
    [["run", "x", "--repository", "ap"], "Choose one of: app"],
  ])
    expect(await cli(gateway, args)).toMatchObject({
      exitCode: 1,
      stdout: "",
      stderr: expect.stringContaining(cause),
    });
});

test("several agents stand side by side with their time, cost, verify and files", async () => {
  const agents = { good: scripted({ env: { FILE: "fixed" } }), bad: scripted({ env: { FILE: "other" } }) };
  const { gateway } = await withRepository({ app, agents, prices: { small: { input: 1, output: 1 } } });
  const usage = { inputTokens: 200_000, outputTokens: 50_000 };
  const prompt = script(["shell", "echo 1 > $FILE"], ["result", { stopReason: "end_turn", usage }]);
  const args = ["run", prompt, "--repository", "app", "--agent", "good", "--agent", "bad"];
  const { stdout, exitCode } = await cli(gateway, args);
  const rows = stdout.split("\n").map((line) => line.split("│").map((cell) => cell.trim()));
  expect(rows.slice(0, 5)).toEqual([
    ["good", "bad"].map((name) => expect.stringMatching(`^${name}: end_turn in [\\d.]+ s, \\$0.25$`)),
    expect.anything(),
    ["✓ verify passed", "✗ verify failed with 3"],
    ["1 file changed", "1 file changed"],
    ["A fixed +1 -0", "A other +1 -0"],
  ]);
  for (const { id, agent } of await sessionsOf(gateway))
    expect(stdout).toMatch(new RegExp(`^${agent} +${id}$`, "m"));
  expect(exitCode).toBe(1);
});

test.each(["setup", "verify"])("SIGTERM stops a run's %s", async (step) => {
  const { gateway } = await withRepository({ app: { [step]: 'echo $$ > "$HOME/pid"; exec sleep 100' } });
  const running = cli(gateway, ["run", "x", "--repository", "app", "--json"]);
  const pid = await until(async () => {
    const { stdout } = await execa("find", [
      gateway.root,
      "-name",
      "pid",
      "-size",
      "+0",
      "-exec",
      "cat",
      "{}",
      ";",
      "-delete",
    ]);
    expect(stdout).toMatch(/^\d+$/);
    return stdout;
  });
  running.kill("SIGTERM");
  const { exitCode, stdout } = await running;
  expect([exitCode, JSON.parse(stdout).results[0].stopReason]).toEqual([143, "cancelled"]);
  await until(() => expect(existsSync(`/proc/${pid}`)).toBe(false));
});

test("with connect --repository, the editor's folder stands for a checkout", async () => {
  const { gateway, client } = await withRepository();
  await client.newSession();
  const options = { args: ["--repository", "app", "--ref", "main"] };
  const editor = await viaBridge(gateway, options);
  const sessionId = await editor.open({ cwd: "/laptop/app" });
  const { cwd } = (await sessionsOf(gateway)).find(({ id }) => id === sessionId);
  const call = {
    sessionUpdate: "tool_call",
    toolCallId: "1",
    title: "Read",
    locations: [{ path: `${cwd}/a.txt` }],
  };
  await editor.prompt(sessionId, script(["shell", "cat a.txt"], ["update", call]));
  expect(editor.said()).toBe("one\ntwo\n");
  expect(editor.states).toContain("acp-gateway: Cloning app…");

  const later = await viaBridge(gateway, options);
  const { sessions } = await later.call("session/list", { cwd: "/laptop/app" });
  expect(sessions).toMatchObject([{ sessionId, cwd: "/laptop/app" }]);
  await later.load(sessionId, { cwd: "/laptop/app" });
  for (const each of [editor, later])
    expect(each.of("tool_call")[0].locations).toEqual([{ path: "/laptop/app/a.txt" }]);
});

test.skipIf(!canRunRecipes)("the CI recipes push only a change that passes, and say why not", async () => {
  const agents = { gemini: scripted(), claude: scripted(), codex: scripted() };
  const { gateway, remote } = await withRepository({ app, agents });
  const { url, token } = gateway;
  const job = (name, jobId, ...steps) => runRecipe(name, { url, token, jobId, task: script(...steps) });
  const fix = ["shell", "touch fixed"];
  const good = await job("withCommand", "1", fix);
  expect(good.exitCode, good.stderr).toBe(0);
  expect(good.read("change.patch")).toContain("diff --git a/fixed b/fixed");
  expect((await job("withCommand", "2", fix, ["permission"])).exitCode).toBe(1);
  const none = await job("overHttp", "3", ["say", "no"]);
  expect(none.exitCode).not.toBe(0);
  expect(none.stdout).toContain("codex: no_changes");
  expect(await job("overHttp", "3", fix)).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("another body"),
  });
  remote.commit({ fixed: "" });
  for (const recipe of ["overHttp", "withCommand"])
    expect((await job(recipe, "4", ["say", "It passes already."])).exitCode).not.toBe(0);
  expect(remote.git("branch", "--list", "agents/*").trim()).toBe("agents/1");
});
