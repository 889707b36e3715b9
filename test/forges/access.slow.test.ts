import { createHmac } from "node:crypto";
import { describe, expect, test } from "vitest";
import { PROJECT } from "../support/checkouts.ts";
import { check } from "../support/clients/command.ts";
import { forgeWith } from "../support/forges/forge.ts";
import { giteaProject, hasGitea } from "../support/forges/gitea.ts";
import { giteaRunner } from "../support/forges/gitea-runner.ts";
import { exampleEvents, githubProject } from "../support/forges/github.ts";
import { gitlabProject } from "../support/forges/gitlab.ts";
import { onEachForge, secondsPassed, withForge } from "../support/forges/triggers.ts";
import { scripted, until } from "../support/gateway.ts";

const SECRET = "secret-of-the-hook";
const SELDOM = { forge: { poll: "1h", webhookSecret: SECRET } };

const checkWith = (repositories) => check({ agents: { scripted: scripted() }, repositories });

function sendHook({ gateway, forge }, body, secret = SECRET, repository = "app") {
  const signature = `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`;
  const proof = forge.type === "gitlab" ? { "x-gitlab-token": secret } : { "x-hub-signature-256": signature };
  const headers = { "content-type": "application/json", ...proof };
  return gateway.fetch(`/v2/hooks/${repository}`, { method: "POST", body, headers, token: null });
}

/** A Gitea project in a new organization, with this user in one of its teams: its owners, or one that may only read. */
async function inOrganization(name, member) {
  const { api } = await giteaProject();
  const owner = `org-${Date.now()}`;
  await api("dev", "/orgs", { username: owner });
  const units_map = { "repo.code": "read", "repo.issues": "read", "repo.pulls": "read" };
  const readers = { name, permission: "read", includes_all_repositories: true, units_map };
  const [team] =
    name === "Owners"
      ? await api("dev", `/orgs/${owner}/teams`)
      : [await api("dev", `/orgs/${owner}/teams`, readers)];
  await api("dev", `/teams/${team.id}/members/${member}`, undefined, "PUT");
  return giteaProject({ owner });
}

onEachForge((newProject) => {
  test("check tries the token, names a missing permission, and changes nothing", async () => {
    const forge = await forgeWith(await newProject(), PROJECT);
    const { token, lacks } = await forge.weakToken();
    const { config } = forge;
    const { stdout, exitCode } = await checkWith({
      good: config,
      weak: { ...config, token },
      wrong: { ...config, token: "expired-token" },
    });
    expect(stdout).toMatch(/^good +readable, and writes as @bot$/m);
    expect(stdout).toMatch(new RegExp(`^repository weak: The token lacks the .*${lacks}`, "m"));
    expect(stdout).toMatch(/^repository wrong: The forge at .* with 401.*The token is wrong or has expired/m);
    expect(stdout).not.toContain("expired-token");
    expect([exitCode, await forge.pulls(), forge.branches()]).toEqual([1, [], ["main"]]);
  });

  test("a webhook makes the poll happen now, if it is signed, and starts nothing by itself", async () => {
    const world = await withForge(newProject(), { app: SELDOM });
    const issue = await world.forge.openIssue({ title: "Work", body: "@bot work" }, "dev");
    const refusals = [
      await sendHook(world, "{}", "another-secret"),
      await sendHook(world, "{}", SECRET, "unknown"),
    ];
    const [wrong, unknown] = await Promise.all(refusals.map((response) => response.json()));
    expect([wrong.status, unknown]).toEqual([401, wrong]);
    await secondsPassed(1);
    expect(await world.runs()).toEqual([]);

    for (let count = 0; count < 3; count++) expect((await sendHook(world, "{}")).status).toBe(202);
    await world.reply(issue, 1, /Pushed/);
    expect(await world.runs()).toHaveLength(1);
  });
});

describe.skipIf(!hasGitea)("on real Gitea", () => {
  test("check says that an account may only read, and that no rule lets its agent edit", async () => {
    const { api, repo, config } = await forgeWith(await giteaProject(), PROJECT);
    await api("dev", `${repo}/collaborators/bot`, { permission: "read" }, "PUT");
    const { stdout } = await checkWith({ app: { ...config, triggers: { user: "local" } } });
    expect(stdout).toMatch(/^repository app: The token's account may not write/);
    expect(stdout).toContain('WARNING: repository app: No rule allows "local" anything');
  });

  test("its own webhook is taken", async () => {
    const world = await withForge(giteaProject(), { app: SELDOM });
    const { api, repo } = world.forge;
    const config = { url: `${world.gateway.url}/v2/hooks/app`, content_type: "json", secret: SECRET };
    await api("dev", `${repo}/hooks`, { type: "gitea", active: true, events: ["issues"], config });
    await world.firstRound();
  });

  test.for(["a writer in a public repository", "an owner in a private one"])(
    "%s gets the end of a failed job's log",
    async (who) => {
      const workflow =
        "on: pull_request\njobs:\n  tests:\n    runs-on: any\n    steps: [{ run: npm test }]\n";
      const project = await (who.includes("owner") ? inOrganization("Owners", "bot") : giteaProject());
      await project.api("dev", project.repo, { private: who.includes("private") }, "PATCH");
      const world = await withForge(project, { files: { ...PROJECT, ".gitea/workflows/ci.yml": workflow } });
      const runner = await giteaRunner(world.forge);
      await world.firstRound();
      await runner.failNextJob([
        ...Array(1000).fill("ok: an earlier line of the log"),
        "\u001b[31mexpected 5, got -1\u001b[0m",
      ]);
      const prompt = await world.agent.prompt(2);
      expect(prompt).toMatch(/tests \(pull_request\)" has failed.*Z expected 5, got -1\n\n## How/s);
      expect(prompt.length).toBeLessThan(11_000);
    },
  );

  test("a team that may only read starts nothing, though Gitea lists it among the assignees", async () => {
    const world = await withForge(inOrganization("readers", "guest"));
    const { forge } = world;
    const { api } = forge;
    expect((await api("bot", `${forge.repo}/assignees`)).map(({ login }) => login)).toContain("guest");
    const theirs = await forge.openIssue({ title: "A reader's", body: "@bot work" }, "guest");
    const mine = await forge.openIssue({ title: "A writer's", body: "@bot work" }, "colleague");
    expect((await checkWith({ app: forge.config })).stdout).toMatch(
      /team "readers" may only read.*Give the token's account Admin/,
    );
    await world.polled();
    expect(await world.runs()).toEqual([]);

    await api("dev", `${forge.repo}/collaborators/bot`, { permission: "admin" }, "PUT");
    await world.reply(mine, 1, /Pushed/);
    expect([(await world.runs()).length, await world.replies(theirs)]).toEqual([1, []]);
  });

  test("Gitea tells nobody of what an agent has written", async () => {
    const world = await withForge(giteaProject());
    const { forge, agent } = world;
    agent.does("echo work > work.txt; echo '@guest, (@guest) \\`@guest\\` &#64;guest'");
    const { issue } = await world.firstRound();
    const mentioning = (user) => forge.api("dev", `${forge.repo}/issues?mentioned_by=${user}`);
    await forge.comment(issue, "@colleague, look", "dev");
    expect([(await mentioning("colleague")).length, await mentioning("guest")]).toEqual([1, []]);
  });
});

describe("on a stub of GitHub", () => {
  test.for([{ app: true }, { fineGrained: true }])(
    "%j opens a pull request, and reads a failed job",
    async (options) => {
      const world = await withForge(githubProject(options));
      const { pull } = await world.firstRound();
      await world.forge.setCheck(pull.head, { name: "tests", state: "failed", output: "1 failed" });
      await world.reply(pull, 1, /Pushed/);
      expect(world.agent.prompts()[1]).toContain("> 1 failed");
      expect(await checkWith({ app: world.forge.config })).toMatchObject({ exitCode: 0 });
    },
  );

  test("its published example events start nothing", async () => {
    const world = await withForge(githubProject(), { app: SELDOM });
    const events = exampleEvents(["issues", "issue_comment", "pull_request_review", "check_run", "ping"]);
    expect(events.length).toBeGreaterThan(20);
    for (const { payload } of events)
      expect((await sendHook(world, JSON.stringify(payload))).status).toBe(202);
    const issue = await world.forge.openIssue({ title: "Work", body: "@bot work" }, "dev");
    await sendHook(world, "{}");
    await world.reply(issue, 1, /Pushed/);
    expect(await world.runs()).toHaveLength(1);
  });

  test("a poll of 100 quiet repositories makes 100 requests, and none counts against the hourly limit", async () => {
    const world = await withForge(githubProject({ quiet: 99 }));
    const { forge, config, gateway } = world;
    const { app } = config.repositories;
    const quiet = Array.from({ length: 99 }, (_, index) => `quiet-${index + 1}`);
    const others = quiet.map((name) => [name, { ...app, url: app.url.replace("app.git", `${name}.git`) }]);
    await gateway.reload({ ...config, repositories: { app, ...Object.fromEntries(others) } });
    const pollsOfEach = (count) =>
      until(() => {
        const polls = Object.fromEntries(quiet.map((name) => [name, 0]));
        for (const { url } of forge.front.requests)
          polls[/quiet-\d+/.exec(url)?.[0] ?? quiet[0]] += Number(url.includes("quiet"));
        expect(Math.min(...Object.values(polls))).toBeGreaterThanOrEqual(count);
      }, 50_000);
    await pollsOfEach(2);
    const [counted, from] = [forge.counted(), forge.front.requests.length];
    await pollsOfEach(5);
    expect(forge.counted()).toBe(counted);
    expect(counted).toBeLessThan(110);
    expect(forge.front.requests.slice(from).filter(({ url }) => !/\/issues\?/.test(url))).toEqual([]);
  }, 120_000);
});

test("on a stub of GitLab, a confidential issue and an internal note reach no agent", async () => {
  const world = await withForge(gitlabProject());
  const { forge } = world;
  await forge.openIssue({ title: "A hole", body: "@bot HIDDEN", confidential: true }, "dev");
  const issue = await forge.openIssue({ title: "Work", body: "" }, "dev");
  await forge.comment(issue, "@bot HIDDEN", "dev", { internal: true });
  await forge.comment(issue, "@bot work", "dev");
  await world.reply(issue, 1, /Pushed/);
  expect(world.agent.prompts()).toEqual([expect.not.stringContaining("HIDDEN")]);
});
