import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { runCommand as cli } from "../support/clients/command.ts";
import { gateIn } from "../support/clients/runs.ts";
import { serve, until } from "../support/gateway.ts";
import { realAgents } from "../support/programs.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { startModel } from "../support/servers/model.ts";
import { receiver } from "../support/servers/receiver.ts";

const PROJECT = {
  "sum.js": "exports.sum = (a, b) => a - b;\n",
  "test.js": 'require("node:assert").equal(require("./sum.js").sum(2, 3), 5);\n',
  "package.json": '{ "name": "app", "scripts": { "test": "node test.js" } }\n',
  "package-lock.json": '{ "name": "app", "lockfileVersion": 3, "packages": { "": { "name": "app" } } }\n',
};

test("the nightly recipe has Claude fail verify in three repositories, mend that and push, and Slack is told", async () => {
  const recipe = parse(
    /```yaml\n(.*?)```/s.exec(
      readFileSync(new URL("../../docs/runs.md", import.meta.url), "utf8").split("\n## A nightly job\n")[1],
    )[1],
    { merge: true },
  );
  const [model, hooks, server] = [await startModel(), await receiver(), await gitServer()];
  const names = Object.keys(recipe.repositories);
  const remotes = names.map((name) => server.addRepository(`team-${name}`, PROJECT));
  for (const [index, name] of names.entries()) recipe.repositories[name].url = remotes[index].url;
  // Far from now, so that it does not also fire by itself.
  recipe.schedules.bump.cron = `0 3 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`;
  const edit = (from, to) =>
    runCommand.claude(
      `node -e 'f="sum.js";fs.writeFileSync(f,fs.readFileSync(f,"utf8").replace("${from}","${to}"))'`,
    );
  for (const _ of names)
    model.answer(edit("-", "*"), { text: ["Updated."] }, edit("*", "+"), { text: ["Mended."] });
  // The stub has one script, so the runs must come one at a time.
  const claude = { ...realAgents(model).claude, pool: { warm: 0, maxProcesses: 1 } };
  const env = {
    GIT_TOKEN: server.token,
    CHAT_WEBHOOK: hooks.url,
    ADMIN_TOKEN: "admin",
    NIGHTLY_TOKEN: "nightly",
  };
  const gateway = await serve(
    { ...recipe, agents: { claude }, sandbox: "auto", timeouts: { start: "2m" } },
    { env },
  );
  const command = (...args) =>
    cli(args, gateway.folder, { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "admin" });

  const ids = (await command("schedules", "fire", "bump")).stdout.split("\n");
  const followed = await command("runs", "--follow", "--json", ...ids);
  expect(followed, followed.stdout).toMatchObject({ exitCode: 0 });
  const results = JSON.parse(followed.stdout).runs.map((run) => run.results[0]);
  expect(results).toMatchObject(
    Array(3).fill({ outcome: "succeeded", attempts: 2, text: "Updated.\n\nMended.", rejected: [] }),
  );
  expect(model.requests[2]).toMatch(/failed with status 1.*AssertionError/);
  await until(() => expect(hooks.calls).toHaveLength(3));
  for (const [index, { pushed }] of results.entries()) {
    expect(remotes[index].git("show", `${pushed.branch}:sum.js`)).toContain("a + b");
    const { body } = hooks.calls.find((call) => call.body.includes(`in ${names[index]}:`));
    expect(body).toContain(
      `claude: succeeded, 2 attempts, pushed ${pushed.commit.slice(0, 8)} to ${pushed.branch}`,
    );
  }
}, 240_000);

describe.each(["claude", "codex"])("%s", (agent) => {
  /** It has taken "Use tabs" while a command of its turn waits for the gate. */
  async function steeredSession() {
    const session = await realSession(agent);
    const { model, gateway, client, sessionId, workspace, prompt } = session;
    const [began, gate] = [join(workspace, "began"), gateIn(workspace)];
    model.answer(runCommand[agent](`touch ${began}; until test -f ${gate.file}; do sleep 0.1; done`));
    const turn = prompt("Do the work");
    await until(() => readFileSync(began), 50_000);
    const steering = client.call("session/prompt", {
      sessionId,
      prompt: [{ type: "text", text: "Use tabs" }],
      _meta: { "acp-gateway": { whenBusy: "steer" } },
    });
    const ask = (route, method = "GET") =>
      gateway.fetch(`/v2/sessions/${sessionId}/${route}`, { token: "token-of-the-owner", method });
    await until(async () => expect(await (await ask("turns")).text()).toContain("_gateway/steered"));
    return { ...session, gate, turn, steering, ask };
  }

  test("is steered in its running turn", async () => {
    const { model, gate, turn, steering, ask } = await steeredSession();
    gate.open();
    expect(await steering).toMatchObject({
      stopReason: "end_turn",
      _meta: { "acp-gateway": { steered: true } },
    });
    await turn;
    expect(model.requests.at(-1)).toContain("Use tabs");
    expect((await (await ask("turns")).json()).turns).toHaveLength(1);
  }, 120_000);

  test("is told of a steering prompt whose turn was stopped before it was read", async () => {
    const { model, turn, prompt, ask } = await steeredSession();
    await ask("cancel", "POST");
    expect(await turn).toMatchObject({ stopReason: "cancelled" });
    await prompt("Go on");
    await prompt("And on");
    expect(model.requests.at(-1)).toMatch(/Use tabs.*Go on/s);
    expect(model.requests.at(-1).match(/may not have seen it/g)).toHaveLength(1);
  }, 120_000);
});
