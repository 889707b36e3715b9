import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Deferred } from "../../client/waiting.ts";
import { withRepository } from "../support/checkouts.ts";
import { chat } from "../support/clients/chat.ts";
import { refusal, script } from "../support/clients/client.ts";
import { gateIn, postRun, queueRun, runWhen, sessionsOf } from "../support/clients/runs.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";

const VERIFY = "grep -q good result || { printf '\\033[31mresult is not good\\n'; exit 3; }";
const write = (text) => ["shell", `echo ${text} > result`];
const task = (steps, more) => ({ repository: "app", prompt: script(...steps), ...more });
const branchesOf = (remote) => remote.git("branch", "--format=%(refname:short)", "--list", "agents/*");
const exists = (file) => until(() => expect(existsSync(file)).toBe(true));

test("a failed verify goes back to the agent with its output, and what then passes is pushed", async () => {
  const { gateway, remote } = await withRepository({ app: { verify: VERIFY } });
  const spend = ["result", { stopReason: "end_turn", usage: { inputTokens: 6, outputTokens: 4 } }];
  const steps = [write("bad"), ["say", "first"], spend, ["otherwise", write("good"), ["report"], spend]];
  const [result] = (await postRun(gateway, task(steps, { attempts: 3, push: true }))).results;
  const { branch } = result.checkout;
  expect(result).toMatchObject({
    outcome: "succeeded",
    attempts: 2,
    usage: { inputTokens: 12 },
    verify: { exitCode: 0 },
  });
  expect(result.pushed).toEqual({ branch, commit: remote.git("rev-parse", branch) });
  expect(remote.git("show", `${branch}:result`)).toBe("good");
  const durationMs = expect.any(Number);
  expect(result.steps.map(({ startedAt: _at, ...step }) => step)).toEqual([
    { phase: "checkout", durationMs },
    { phase: "turn", attempt: 1, durationMs },
    { phase: "verify", attempt: 1, durationMs, exitCode: 3, output: "\x1b[31mresult is not good\n" },
    { phase: "turn", attempt: 2, durationMs },
    { phase: "verify", attempt: 2, durationMs, exitCode: 0 },
    { phase: "push", durationMs },
  ]);
  const [said, report] = result.text.split("\n\n");
  expect(said).toBe("first");
  expect(JSON.parse(report).prompts[1]).toMatch(/status 3.*\n<output>\nresult is not good\n/);
});

test("a run has only its attempts, also one that changes nothing, and pushes nothing but a success", async () => {
  const { gateway, remote } = await withRepository({ app: { verify: VERIFY } });
  const cases = [
    [[write("bad")], undefined, { outcome: "verify_failed", attempts: 1 }],
    [[write("bad")], 3, { outcome: "verify_failed", attempts: 3 }],
    [[], 2, { outcome: "no_changes", attempts: 2 }],
    [[write("bad"), ["result", { stopReason: "refusal" }]], 2, { outcome: "failed", attempts: 1 }],
  ];
  const runs = await Promise.all(
    cases.map(([steps, attempts]) => postRun(gateway, task(steps, { attempts, push: true }))),
  );
  expect(runs.map(({ results }) => results[0])).toMatchObject(cases.map((each) => each[2]));
  expect(branchesOf(remote)).toBe("");
  expect(await postRun(gateway, { prompt: "x", push: true })).toMatchObject({
    status: 400,
    detail: expect.stringContaining("repository"),
  });
});

test("a push that is refused fails the run, and its work stays", async () => {
  const { gateway } = await withRepository({ app: { pushBranches: ["release"] } });
  const { results } = await postRun(gateway, task([write("good")], { push: true }));
  expect(results).toMatchObject([
    { outcome: "failed", error: { code: "policy_denied" }, changes: { files: [{ path: "result" }] } },
  ]);
});

test("a cancel stops a push that hangs, a run's after a grace, and a close lets one go on", async () => {
  const { gateway, remote, open, client } = await withRepository();
  const gate = gateIn(scratch());
  const session = await open();
  await session.shell("echo mine > result");
  const id = await queueRun(gateway, task([write("good"), gate.step], { push: true }));
  await runWhen(gateway, id, { phase: "turn" });
  const hold = new Deferred();
  remote.holds = "receive-pack";
  remote.hold = hold.promise;
  gate.open();
  const pushing = session.push();
  await until(() => expect(remote.requests.filter((each) => each.includes("receive-pack"))).toHaveLength(2));

  await gateway.fetch(`/v2/runs/${id}/cancel`, { method: "POST" });
  await session.fetch("/cancel", { method: "POST" });
  expect(await pushing).toMatchObject({
    code: "request_cancelled",
    detail: expect.stringContaining("may have reached"),
  });
  await runWhen(gateway, id, { results: [{ outcome: "failed", error: { code: "request_cancelled" } }] });
  expect(branchesOf(remote)).toBe("");

  const again = session.push();
  await until(() => expect(remote.requests.filter((each) => each.includes("receive-pack"))).toHaveLength(3));
  await client.call("session/close", { sessionId: session.id });
  hold.resolve();
  expect(await again).toMatchObject({ branch: session.checkout.branch });
});

test("a run shows each phase, and nobody's prompt comes between its steps", async () => {
  const folder = scratch();
  const [setup, turn, verify] = ["setup", "turn", "verify"].map((name) => gateIn(folder, name));
  const waitFor = ({ file }) => `while test -d ${folder} && ! test -f ${file}; do sleep 0.02; done`;
  const { gateway, remote, client } = await withRepository({
    app: { setup: waitFor(setup), verify: waitFor(verify) },
  });
  const id = await queueRun(gateway, task([write("good"), turn.step], { push: true }));
  await runWhen(gateway, id, { phase: "checkout" });
  setup.open();
  const [{ sessionId }] = (await runWhen(gateway, id, { phase: "turn" })).results;
  await until(async () => expect((await sessionsOf(gateway))[0].state).toBe("running"));
  const person = await chat(gateway, { sessionId });
  const later = person.sendMessage(script(write("later")), { whenBusy: "queue" });
  await until(() => expect(person.snapshot.queued).toHaveLength(1));
  turn.open();
  await runWhen(gateway, id, { phase: "verify" });
  await expect(client.prompt(sessionId, "x")).rejects.toMatchObject(refusal("session_busy"));
  const hook = gateIn(folder, "hook");
  writeFileSync(join(remote.dir, "hooks/pre-receive"), `#!/bin/sh\n${waitFor(hook)}\n`, { mode: 0o755 });
  verify.open();
  await runWhen(gateway, id, { phase: "push" });
  hook.open();
  const [{ pushed }] = (await runWhen(gateway, id, { state: "done" })).results;
  expect(remote.git("show", `${pushed.commit}:result`)).toBe("good");
  expect(await later).toMatchObject({ stopReason: "end_turn" });
});

test("a task goes on in its session after a crash and after a shutdown, and is told so, but not a third time", async () => {
  const agents = { scripted: scripted({ env: { RESTORE: "resume" } }) };
  const { gateway } = await withRepository({ start: serve, agents, timeouts: { drain: "1ms" } });
  const gate = gateIn(gateway.folder);
  const begin = (name) => ["shell", `echo >> ${join(gateway.folder, name)}`, "/"];
  const begun = (name, count) =>
    until(() => expect(readFileSync(join(gateway.folder, name), "utf8")).toHaveLength(count));
  const lucky = await queueRun(gateway, task([begin("lucky"), gate.step, ["report"]]));
  const unlucky = await queueRun(gateway, task([begin("unlucky"), ["hang"]]));
  for (const [index, signal] of ["SIGKILL", "SIGTERM"].entries()) {
    await Promise.all([begun("lucky", index + 1), begun("unlucky", index + 1)]);
    await gateway.restart(signal);
  }
  gate.open();
  const [result] = (await runWhen(gateway, lucky, { results: [{ outcome: "no_changes", attempts: 1 }] }))
    .results;
  const { prompts } = JSON.parse(result.text);
  expect(prompts).toHaveLength(3);
  expect(prompts[2]).toMatch(/gateway was restarted.*\n\n\[\["shell"/);

  await begun("unlucky", 3);
  await gateway.restart("SIGKILL");
  const interrupted = {
    outcome: "failed",
    error: { code: "turn_interrupted" },
    sessionId: expect.any(String),
  };
  await runWhen(gateway, unlucky, { state: "done", results: [interrupted] });
  expect((await sessionsOf(gateway)).map(({ turns }) => turns)).toEqual([3, 3]);
});

test("a crash in a verify, and another when its push has just arrived, repeat neither the turn nor the push", async () => {
  const folder = scratch();
  const [began, arrived] = [join(folder, "began"), join(folder, "arrived")];
  // Each holds up only its first run, and not for ever.
  const once = (file) => `if ! test -f ${file}; then echo >> ${file}; sleep 50; fi`;
  const { gateway, remote } = await withRepository({ start: serve, app: { verify: once(began) } });
  const hook = `#!/bin/sh\necho >> ${arrived}\nwhile test -d ${folder} && ! test -f ${folder}/go; do sleep 0.02; done\n`;
  writeFileSync(join(remote.dir, "hooks/post-receive"), hook, { mode: 0o755 });
  const id = await queueRun(gateway, task([write("good"), ["say", "done"]], { push: true }));
  for (const file of [began, arrived]) {
    await exists(file);
    await gateway.restart("SIGKILL");
  }
  gateIn(folder).open();
  const [result] = (await runWhen(gateway, id, { state: "done" })).results;
  expect(result).toMatchObject({ outcome: "succeeded", text: "done", verify: { exitCode: 0 } });
  expect(result.pushed.commit).toBe(remote.git("rev-parse", result.pushed.branch));
  expect(readFileSync(arrived, "utf8")).toBe("\n");
  expect(await sessionsOf(gateway)).toMatchObject([{ turns: 1 }]);
});

test("a crash while the agent starts leaves no session behind, and a cancel outlives a crash", async () => {
  const agentWith = (env) => ({
    agents: { scripted: scripted({ env }), deaf: scripted() },
    timeouts: { cancel: "1m" },
  });
  const [starts, deaf] = [join(scratch(), "starts"), join(scratch(), "deaf")];
  const { gateway, repositories } = await withRepository({ start: serve, ...agentWith({}) });
  const cancelled = await queueRun(
    gateway,
    task([["shell", `touch ${deaf}`], ["hang"]], { agents: ["deaf"] }),
  );
  await exists(deaf);
  await gateway.reload({ repositories, ...agentWith({ FAULT: "silent", STARTS: starts }) });
  const id = await queueRun(gateway, task([write("good")]));
  await exists(starts);
  await gateway.fetch(`/v2/runs/${cancelled}/cancel`, { method: "POST" });
  await runWhen(gateway, cancelled, { state: "running" });
  gateway.configure({ repositories, ...agentWith({}) });
  await gateway.restart("SIGKILL");
  await runWhen(gateway, id, { results: [{ outcome: "succeeded" }] });
  await runWhen(gateway, cancelled, { results: [{ outcome: "cancelled" }] });
  expect((await sessionsOf(gateway)).map(({ turns }) => turns)).toEqual([1, 1]);
});
