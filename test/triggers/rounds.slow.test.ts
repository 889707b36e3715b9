import { expect, test } from "vitest";
import { Deferred } from "../../src/async/waiting.ts";
import { githubProject } from "../support/forges/github.ts";
import { onEachForge, withForge } from "../support/forges/triggers.ts";
import { until } from "../support/gateway.ts";

const pulling = (branch) => `git fetch -q origin && git merge -q origin/${branch} > /dev/null`;

onEachForge((newProject) => {
  test("a review, a colleague's commit, a failed check and a conflict each get a round in the same session", async () => {
    const world = await withForge(newProject());
    const { forge, agent } = world;
    const { issue, pull } = await world.firstRound();
    const { branch } = pull;

    agent.does("echo reviewed > work.txt");
    const comments = [{ path: "work.txt", line: 1, body: "Another word" }];
    await forge.review(pull, { verdict: "changes", body: "Not yet", comments }, "colleague");
    await world.reply(pull, 1, /Pushed/);
    expect(agent.prompts()[1]).toContain('colleague wrote on line 1 of "work.txt":\n> Another word');
    expect(agent.prompts()[1]).toContain("> Not yet");

    agent.does(`${pulling(branch)}; cat theirs.txt`);
    const theirs = await forge.commit(branch, { "theirs.txt": "a colleague's\n" });
    expect(await world.reply(pull, 2, /Done/)).toContain("No file was changed.\n\n> a colleague's");
    expect(agent.prompts()[2]).toContain(`which is now at ${theirs}`);

    agent.does("echo checked > work.txt");
    await forge.setCheck(forge.tip("main"), { name: "lint", state: "failed", output: "broken before" });
    await forge.setCheck(theirs, { name: "lint", state: "failed", output: "broken before" });
    await forge.setCheck(theirs, { name: "tests", state: "failed", output: "1 of 9 tests failed" });
    await world.reply(pull, 3, /Pushed.*For the failed check\./s);
    expect(agent.prompts()[3]).toMatch(/The check "tests" has failed.*\n> 1 of 9 tests failed/);
    expect(agent.prompts()[3]).not.toContain("lint");

    // It forgets `git add` at first, and is told.
    agent.does(
      `if [ -e .git/MERGE_HEAD ]; then git add --all; else ${pulling("main")} || echo both > work.txt; fi`,
    );
    await forge.commit("main", { "work.txt": "on main\n" });
    await world.reply(pull, 4, /Pushed/);
    expect(agent.prompts()[4]).toContain('conflicts with its base in ["work.txt"]');
    expect(agent.prompts()[5]).toContain("There are conflicts in work.txt");

    await forge.merge(pull);
    await until(async () =>
      expect(await world.read("/v2/usage/pull-requests")).toMatchObject({
        agents: [{ agent: "scripted", opened: 1, merged: 1 }],
      }),
    );
    expect([forge.file("main", "work.txt"), forge.file("main", "theirs.txt")]).toEqual([
      "both",
      "a colleague's",
    ]);
    expect((await forge.pulls())[0].body.match(/Receipt from/g)).toHaveLength(1);
    const sessions = (await world.runs()).map(({ results }) => results[0].sessionId);
    expect(sessions).toEqual(Array(5).fill(sessions[0]));

    await forge.comment(pull, "@bot one more thing", "dev");
    await world.reply(pull, 5, /is merged, so it gets no more rounds/);
    await forge.comment(issue, "@bot one more thing", "dev");
    await world.reply(issue, 2, /Done/);
    expect((await world.runs())[5].results[0].sessionId).not.toBe(sessions[0]);
  }, 120_000);

  test("an approval, a stranger's review, plain talk, a passing check and one that has yet to end on the base start nothing", async () => {
    const world = await withForge(newProject());
    const { forge, agent } = world;
    const { pull } = await world.firstRound();
    await forge.review(pull, { verdict: "approve", body: "Good" }, "dev");
    await forge.review(
      pull,
      { verdict: "comment", body: "No", comments: [{ path: "work.txt", line: 1, body: "No" }] },
      "guest",
    );
    await forge.comment(pull, "I will merge it tomorrow", "dev");
    await forge.setCheck(pull.head, { name: "build", state: "passed" });
    const tip = await forge.commit("main", { "other.txt": "no conflict\n" });
    await forge.setCheck(tip, { name: "tests", state: "pending" });
    await forge.setCheck(pull.head, { name: "tests", state: "failed", output: "1 failed", external: true });
    await world.polled();
    expect(await world.runs()).toHaveLength(1);

    await forge.setCheck(forge.tip("main"), { name: "tests", state: "passed" });
    expect(await agent.prompt(2)).toContain("> 1 failed");
  });

  test("a check that goes on failing ends with the rounds", async () => {
    const world = await withForge(newProject(), { triggers: { rounds: 2 } });
    const { pull } = await world.firstRound();
    for (const [index, pattern] of [/Pushed/, /Pushed/, /has had all its rounds/].entries()) {
      await world.forge.setCheck(world.forge.tip(pull.branch), {
        name: "tests",
        state: "failed",
        output: "no",
      });
      await world.reply(pull, index + 1, pattern);
    }
    await world.polled();
    expect([(await world.runs()).length, (await world.replies(pull)).length]).toEqual([3, 3]);
  });

  test("a token that cannot see the repository for a while ends no pull request", async () => {
    const world = await withForge(newProject());
    const { forge } = world;
    const { pull } = await world.firstRound();
    let hidden = 0;
    forge.front.fault = (request) => {
      if (/\/issues\?/.test(request)) hidden++;
      return { status: 404 };
    };
    await until(() => expect(hidden).toBeGreaterThan(2));
    // As once its change is too old to be listed.
    const nothing = { status: 200, headers: { "content-type": "application/json" }, body: "[]" };
    forge.front.fault = (request) => (/[?&](since|updated_after)=/.test(request) ? nothing : undefined);
    await forge.setCheck(pull.head, { name: "tests", state: "failed", output: "1 failed" });
    await world.reply(pull, 1, /Pushed/);
  });

  test("a branch that is deleted during a round ends it, and does not come back", async () => {
    const world = await withForge(newProject());
    const { forge, agent } = world;
    const { pull } = await world.firstRound();
    agent.doesLater("echo late > work.txt");
    await forge.comment(pull, "@bot more", "dev");
    await agent.prompt(2);
    await forge.deleteBranch(pull.branch);
    await world.reply(pull, 1, /Cancelled.*Nothing was pushed/);
    expect([forge.branches(), (await forge.pulls()).map(({ state }) => state)]).toEqual([
      ["main"],
      ["closed"],
    ]);
  });

  test("a mention on a person's pull request works on a branch of the gateway's, unless theirs is allowed", async () => {
    const world = await withForge(newProject(), { app: { pushBranches: ["agents/**", "open/**"] } });
    const { forge } = world;
    const theirs = await forge.commit("feature", { "feature.txt": "theirs\n" }, "main");
    const closed = await forge.openPull({ branch: "feature", title: "A feature" }, "colleague");
    await forge.comment(closed, "@bot add the work", "dev");
    await world.reply(closed, 1, /Pushed/);
    expect((await forge.pulls())[1]).toMatchObject({
      base: "feature",
      author: "bot",
      branch: expect.stringMatching(/^agents\//),
    });
    expect(forge.tip("feature")).toBe(theirs);

    await forge.commit("open/feature", { "feature.txt": "theirs\n" }, "main");
    const open = await forge.openPull({ branch: "open/feature", title: "Another" }, "colleague");
    await forge.comment(open, "@bot add the work", "dev");
    await world.reply(open, 1, /Pushed/);
    expect(forge.file("open/feature", "work.txt")).toBe("work");
    expect((await forge.pulls()).slice(2)).toMatchObject([{ title: "Another", body: "" }]);
    await forge.review(open, { verdict: "changes", body: "For its author" }, "dev");
    await world.polled();
    expect(await world.runs()).toHaveLength(2);
  });

  test("code from a fork is not set up with setupEnv, also once it is on the gateway's branch", async () => {
    const app = {
      setupEnv: { NPM_TOKEN: "decoy-for-setup" },
      setup: "mkdir build; env | grep -c NPM_TOKEN > build/seen || :",
      warm: 1,
    };
    const world = await withForge(newProject(), { app });
    const { forge, agent, gateway } = world;
    const setUpAt = async (ref) => {
      const json = { repository: "app", ref, prompt: "Look" };
      return (await (await gateway.fetch("/v2/runs", { token: "robot", json })).json()).results[0].text;
    };
    agent.does("echo work > work.txt; echo seen $(cat build/seen) $(ls fork.txt)");
    expect(await setUpAt("main")).toBe("seen 1\n");
    await until(() => expect(gateway.logs.map(({ msg }) => msg)).toContain("a warm checkout is ready"));
    const pull = await forge.openPullFromFork({ title: "From outside" }, { "fork.txt": "theirs\n" });
    await forge.comment(pull, "@bot add the work", "dev");
    expect(await world.reply(pull, 1, /Pushed/)).toContain("> seen 0 fork.txt");
    const own = (await forge.pulls())[1];
    expect(own).toMatchObject({ base: "main", branch: expect.stringMatching(/^agents\/fork-/) });
    expect(await setUpAt(own.branch)).toBe("seen 0 fork.txt\n");
    const { sessionId } = (await world.runs())[1].results[0];
    const elsewhere = await gateway.fetch(`/v2/sessions/${sessionId}/push`, {
      token: "robot",
      json: { branch: "agents/plain" },
    });
    expect(await elsewhere.json()).toMatchObject({ code: "policy_denied" });

    await forge.merge(own);
    expect(await setUpAt(own.branch)).toBe("seen 1 fork.txt\n");
  });
});

test("a round that is cancelled during its push does not say that nothing was pushed", async () => {
  const world = await withForge(githubProject());
  const { forge, gateway } = world;
  const { pull } = await world.firstRound();
  const pushing = new Deferred();
  forge.front.fault = (request) => {
    if (!request.includes("receive-pack")) return undefined;
    pushing.resolve();
    return "hang";
  };
  await forge.comment(pull, "@bot more", "dev");
  await pushing.promise;
  await gateway.fetch(`/v2/runs/${(await world.runs()).at(-1).id}/cancel`, {
    method: "POST",
    token: "robot",
  });
  expect(await world.reply(pull, 1, /may have arrived/)).not.toContain("Nothing was pushed");
});
