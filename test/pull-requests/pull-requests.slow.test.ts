import { expect, test } from "vitest";
import { checkoutClient } from "../support/checkouts.ts";
import { script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { postRun } from "../support/clients/runs.ts";
import { githubProject } from "../support/forges/github.ts";
import { onEachForge, withForge } from "../support/forges/triggers.ts";
import { until } from "../support/gateway.ts";

/** A member's session with a change in it. */
async function withSession(project, options, checkout) {
  const world = await withForge(project, { triggers: null, ...options });
  const { client, open } = await checkoutClient(world.gateway, "member");
  const session = await open(checkout);
  await session.shell("echo work > work.txt; echo I have added it.");
  const propose = (json = {}) => session.json("/pull-request", { json });
  return { ...world, client, open, session, propose };
}

onEachForge((newProject) => {
  test("a session's pull request is opened and updated, keeps what people wrote, and ends with one receipt", async () => {
    const { forge, gateway, session, propose, audit } = await withSession(newProject(), {
      app: { verify: "true" },
    });
    const link = await propose({ title: "Add the work", body: "For @dev\n/close", draft: true });
    const [pull] = await forge.pulls();
    expect(link).toEqual({ number: pull.number, url: expect.stringContaining(`/${pull.number}`) });
    expect(pull).toMatchObject({
      title: "Add the work",
      draft: true,
      state: "open",
      branch: session.checkout.branch,
    });
    expect(pull.body).toMatch(/^For @dev\n.\/close\n\n<!--.*Verify:\*\* not run on these files/s);

    await forge.editPull(pull, pull.body.replace("For @dev", "Edited by a person"));
    await session.shell("echo more >> work.txt");
    await session.verify();
    const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "member" };
    expect(await runCommand(["pr", session.id, "--no-draft"], gateway.folder, env)).toMatchObject({
      stdout: link.url,
    });
    const [updated, ...others] = await forge.pulls();
    expect([updated, others]).toMatchObject([{ title: "Add the work", draft: false }, []]);
    expect(updated.body).toMatch(
      new RegExp(`^Edited by a person\n.*passed on ${forge.tip(pull.branch)}`, "s"),
    );
    expect(updated.body.match(/Receipt from/g)).toHaveLength(1);
    expect(forge.file(pull.branch, "work.txt")).toBe("work\nmore");

    await forge.merge(pull);
    await until(async () =>
      expect((await session.changes()).pullRequest).toEqual({ ...link, state: "merged" }),
    );
    expect((await audit("pull_request")).map(({ subject }) => subject.action)).toEqual([
      "open",
      "update",
      "merge",
    ]);
  });
});

test("the receipt names what was refused, unless a turn was hidden, and a hidden turn is not quoted", async () => {
  const policy = { rules: [{ command: "rm *", action: "deny" }] };
  const { forge, client, session, propose } = await withSession(githubProject(), { policy });
  const refused = (command) => ["permission", { rawInput: { command } }];
  const toolCall = ["update", { sessionUpdate: "tool_call", toolCallId: "1", title: "Look" }];
  await client.prompt(session.id, script(refused("rm -r `x` @dev"), toolCall, ["say", "The summary."]));
  await propose();
  expect((await forge.pulls())[0].body).toMatch(
    /^> The summary\.\n\n.*Commands refused:\*\* `rm -r 'x' @.dev`/s,
  );

  await forge.close((await forge.pulls())[0]);
  const _meta = { "acp-gateway": { hidden: "turn" } };
  await client.prompt(session.id, script(refused("rm HIDDEN"), ["say", "HIDDEN"]), { _meta });
  await propose();
  const { body } = (await forge.pulls())[1];
  expect(body).toContain("Commands refused:** 2");
  expect(body).not.toContain("HIDDEN");
});

test("what cannot become a pull request is refused before anything is pushed", async () => {
  const { forge, gateway, config, open, session, propose } = await withSession(githubProject());
  expect(await propose({ tree: "0".repeat(40) })).toMatchObject({ code: "changes_moved" });
  expect(await propose({ branch: "main" })).toMatchObject({ status: 400 });
  expect(await propose({ title: "Two\nlines" })).toMatchObject({ status: 400 });
  expect(await session.json("/pull-request", { json: {}, token: "ops" })).toMatchObject({
    code: "session_not_found",
  });
  const detached = await open({ ref: forge.tip("main") });
  await detached.shell("echo work > work.txt");
  expect(await detached.json("/pull-request", { json: {} })).toMatchObject({
    detail: expect.stringContaining("is no branch"),
  });
  forge.front.fault = () => ({
    status: 403,
    headers: { "x-ratelimit-remaining": "0", "x-ratelimit-reset": Math.round(Date.now() / 1000) + 600 },
  });
  const limited = await session.fetch("/pull-request", { json: {} });
  expect([limited.status, Math.round(limited.headers.get("retry-after") / 60)]).toEqual([503, 10]);
  const sent = forge.front.requests.length;
  expect(await propose()).toMatchObject({ code: "forge_unavailable" });
  expect(forge.front.requests).toHaveLength(sent);

  await gateway.reload({
    ...config,
    repositories: { app: { ...config.repositories.app, forge: undefined } },
  });
  expect(await propose()).toMatchObject({ code: "no_forge" });
  const run = await postRun(
    gateway,
    { repository: "app", prompt: "Go", pullRequest: true },
    {},
    { token: "member" },
  );
  expect([run.code, forge.branches()]).toEqual(["no_forge", ["main"]]);
});

test("a review never drives a person's session, and a schedule's pull request gets its rounds", async () => {
  const world = await withSession(githubProject(), { triggers: {} });
  const { forge, gateway, config, session, read } = world;
  await world.propose();
  const bump = {
    cron: "0 3 1 1 *",
    user: gateway.nameOf("robot"),
    repository: "app",
    prompt: "Bump",
    pullRequest: true,
  };
  await gateway.reload({ ...config, schedules: { bump } });
  await gateway.fetch("/v2/schedules/bump/fire", { method: "POST", token: "ops" });
  await until(async () =>
    expect((await world.runs())[0]).toMatchObject({ results: [{ pullRequest: { number: 2 } }] }),
  );

  const [personal, scheduled] = await forge.pulls();
  for (const pull of [personal, scheduled])
    await forge.review(pull, { verdict: "changes", body: "More" }, "dev");
  await world.reply(scheduled, 1, /Pushed/);
  expect(await world.replies(personal)).toEqual([]);
  await forge.comment(personal, "@bot you then", "dev");
  await world.reply(personal, 1, /Pushed/);
  expect(await read(`/v2/sessions/${session.id}`, "member")).toMatchObject({ turns: 1 });
});

test("usage goes by repository, and a pull request keeps its cost when its session is gone", async () => {
  const { forge, gateway, client, session, propose, read } = await withSession(githubProject());
  const spend = (id, amount) =>
    client.prompt(
      id,
      script([
        "update",
        { sessionUpdate: "usage_update", used: 1, size: 2, cost: { amount, currency: "USD" } },
      ]),
    );
  await spend(await client.newSession(), 8);
  await spend(session.id, 0.5);
  await propose();
  await spend(session.id, 0.75);
  await forge.merge((await forge.pulls())[0]);
  await until(async () => expect((await session.changes()).pullRequest.state).toBe("merged"));
  await session.shell("echo more >> work.txt");
  await spend(session.id, 2.75);
  await propose();
  await session.fetch("", { method: "DELETE" });

  expect((await read("/v2/usage?groupBy=repository", "member")).rows).toMatchObject([
    { repository: "app", usd: 2.75 },
    { repository: null, usd: 8 },
  ]);
  expect(await read("/v2/usage/pull-requests", "member")).toMatchObject({
    agents: [{ agent: "scripted", opened: 2, merged: 1, usd: 2.75, usdPerMerged: 0.75 }],
    pullRequests: [
      { state: "open", usd: 2 },
      { state: "merged", usd: 0.75 },
    ],
  });
  expect(await read("/v2/usage/pull-requests", "robot")).toEqual({ agents: [], pullRequests: [] });
  const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "member" };
  const { stdout } = await runCommand(["usage", "--repository", "app"], gateway.folder, env);
  expect(stdout).toMatch(/^scripted +2 +1 +\$2\.75 +\$0\.75$/m);
});
