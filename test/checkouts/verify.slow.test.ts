// biome-ignore-all lint/suspicious/noTemplateCurlyInString: a config names its variables so
import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { contentsOf, PROJECT, reviewAndPush, withRepository } from "../support/checkouts.ts";
import { refusal, script } from "../support/clients/client.ts";
import { ASYNC, postRun, runWhen } from "../support/clients/runs.ts";
import { serve, until } from "../support/gateway.ts";

const HANGS = "echo half > report.xml; sleep 100";
const hasReport = ({ cwd }) => existsSync(join(cwd, "report.xml"));

test("verify leaves nothing of its own behind, and its result is kept with the files that it judged", async () => {
  const verify =
    "cat a.txt; echo ok > report.xml; echo formatted > a.txt; rm src/b.txt; git commit -qam Verify; mkdir -p build; touch build/cache; git init -q fixture";
  const { remote, client, open } = await withRepository({ app: { verify } });
  const session = await open();
  await session.shell("echo work > a.txt");
  const before = contentsOf(session.cwd);
  const verified = await session.verify();
  expect(contentsOf(session.cwd).filter((line) => !/ \.\/(build|fixture)\/|^\.\/fixture/.test(line))).toEqual(
    before,
  );
  expect(existsSync(join(session.cwd, "build/cache"))).toBe(true);
  expect(session.git("show", "acp-gateway/after-verify:report.xml")).toBe("ok");
  const pushed = await reviewAndPush(remote, session);
  expect(pushed).toMatchObject({
    paths: ["a.txt"],
    commits: [{}],
    verify: { exitCode: 0, output: "work\n", tree: pushed.tree },
  });

  await session.upload("a.txt", "later");
  expect((await session.changes()).tree).not.toBe(verified.tree);
  await client.load(session.id);
  expect(client.inbound.filter(({ method }) => method === "_gateway/verified").at(-1).params).toMatchObject(
    verified,
  );
});

test("verify keeps an empty folder that it writes into, and a private file private", async () => {
  const app = { setup: "mkdir -p out/reports", verify: "mkdir fresh; touch fresh/x out/reports/x" };
  const session = await (await withRepository({ app })).open();
  await session.shell("umask 077; echo decoy > .env");
  expect([await session.verify(), await session.verify()]).toMatchObject([{ exitCode: 0 }, { exitCode: 0 }]);
  expect(statSync(join(session.cwd, ".env")).mode & 0o777).toBe(0o600);
});

test("verify takes away a reviewer's file that it was given, also if that is ignored", async () => {
  const { remote, open } = await withRepository({ app: { verify: "cat build/kept" } });
  const session = await open();
  await session.shell("echo work > a.txt");
  remote.commitOnto((await session.push()).branch, { "build/kept": "review" });
  const passed = { exitCode: 0, output: "review" };
  expect([await session.verify(), await session.verify()]).toMatchObject([passed, passed]);
  expect(existsSync(join(session.cwd, "build/kept"))).toBe(false);
});

test("verify does not see a change that a push would leave out", async () => {
  const { open } = await withRepository({
    files: { ...PROJECT, ".env.test": "old decoy" },
    app: { verify: "grep -q new .env.test" },
  });
  const session = await open();
  await session.shell("echo new decoy > .env.test");
  expect([(await session.verify()).exitCode, session.read(".env.test")]).toEqual([1, "new decoy\n"]);
});

test.for([
  ["false\necho passed", 1],
  ["false | cat\necho passed", 1],
  ["cd nowhere && true # a comment\necho passed", 1],
  ["(exit 3) &&\n  true;\necho passed", 3],
  ["false && cat <<END\ntext\nEND\necho passed", 1],
  ["cd src && (false; echo passed)", 1],
  ["cd src && for each in false true; do $each; done\necho passed", 1],
  ["false || true\nif false && true; then exit 9; fi\nfalse && true; echo passed", 0],
  ["! grep -q one a.txt\necho passed", 1],
  ["for each in nowhere src; do\n  cd $each && true\ndone\necho passed", 1],
  ["check() {\n  if true; then\n    [ -e nothing ] && [ -e src ]\n    true\n  fi\n}\ncheck\necho passed", 1],
  ["for each in false true; do\n  [ -e $each ] && echo no\n  $each && break\ndone\necho passed", 0],
  ["grep -q absent a.txt && exit 9\n! grep -q absent a.txt\necho passed", 0],
  ["for each in nowhere src; do cd $each && true; done; echo passed", 1],
  ["case a in a) false && true ;; esac\necho passed", 1],
  ["if true; then\n  [ -d src ] && false && true\nfi\necho passed", 1],
  ["for each in false true; do\n  (( 0 )) && echo no\n  $each && { echo passed; break; }\ndone", 0],
  ["true\r\necho passed\r\n", 0],
  ["#!/bin/bash\nwords=(a passed)\nfalse\necho $${words[1]}", 0],
  ["#!/bin/sh -e\nfalse\necho passed", 1],
  ["#!/usr/bin/env node\nconsole.log(process.cwd().includes('.checkouts') && 'passed')", 0],
  ["#!/no/such/shell\necho passed", 127],
])("the script %j ends with %i", async ([verify, exitCode]) => {
  const verified = await (await (await withRepository({ app: { verify } })).open()).verify();
  expect([verified.exitCode, verified.output === "passed\n"]).toEqual([exitCode, exitCode === 0]);
});

test("a verify that hangs shows as running, takes no upload, and is stopped by a cancel", async () => {
  const { gateway, client, open } = await withRepository({ app: { verify: HANGS } });
  const session = await open();
  const sessionId = session.id;
  const cancelled = expect(client.call("_gateway/verify", { sessionId })).rejects.toMatchObject(
    refusal("request_cancelled"),
  );
  await until(() => expect(hasReport(session)).toBe(true));
  expect([(await session.json("")).state, await session.changed()]).toEqual(["running", []]);
  expect(await (await session.upload("mine.txt", "mine")).json()).toMatchObject({ code: "session_busy" });
  await client.acp.cancel({ sessionId });
  await cancelled;
  expect([(await session.json("")).state, hasReport(session)]).toEqual(["idle", false]);

  const { id } = await postRun(gateway, { sessionId, prompt: "x" }, ASYNC);
  await until(() => expect(hasReport(session)).toBe(true));
  await session.fetch("/cancel", { method: "POST" });
  await runWhen(gateway, id, { results: [{ outcome: "cancelled" }] });
});

test("what a verify wrote before kill -9 is removed by the next start, and the last turn stays ended", async () => {
  const { gateway, open } = await withRepository({ start: serve, app: { verify: HANGS } });
  const session = await open();
  await session.shell("echo work > a.txt");
  const turns = await session.json("/turns");
  session.verify().catch(() => {});
  await until(() => expect(hasReport(session)).toBe(true));
  await gateway.restart("SIGKILL");
  await until(() => expect(hasReport(session)).toBe(false));
  expect([(await session.json("")).state, await session.changed()]).toEqual(["idle", ["modified a.txt"]]);
  expect(await session.json("/turns")).toEqual(turns);
});

test.for([
  ["succeeded", ["shell", "touch fixed"]],
  ["no_changes", ["say", "Nothing to do."]],
  ["verify_failed", ["shell", "touch other"]],
  ["incomplete", ["shell", "touch fixed; git init -q web; touch web/index.js"]],
  ["failed", ["result", { stopReason: "max_tokens" }]],
  ["failed", ["exit", 1]],
])("a run's outcome is %s after %j", async ([outcome, step]) => {
  const { gateway } = await withRepository({ app: { verify: "test -e fixed" } });
  const { id, results } = await postRun(gateway, { repository: "app", prompt: script(step) });
  expect(results).toMatchObject([{ outcome }]);
  await gateway.fetch(`/v2/sessions/${results[0].sessionId}`, { method: "DELETE" });
  await runWhen(gateway, id, { results: [{ outcome }] });
});

test("a run whose setup fails has the cause and the output, and the log has a line", async () => {
  const setup = "echo 'npm error code EUSAGE'; seq 40; exit 7";
  const { gateway } = await withRepository({ app: { setup } });
  const [{ outcome, error }] = (await postRun(gateway, { repository: "app", prompt: "x" })).results;
  const hasCause = expect.stringMatching(/EUSAGE.*40/s);
  expect([outcome, error]).toEqual([
    "failed",
    { code: "setup_failed", exitCode: 7, message: hasCause, output: hasCause },
  ]);
  expect(gateway.logs.find(({ msg }) => msg === "a checkout could not be made")).toMatchObject({
    repository: "app",
    code: "setup_failed",
  });
});

test("an agent's error that calls itself setup_failed cannot change the types in a run's result", async () => {
  const { gateway } = await withRepository();
  const data = { code: "setup_failed", exitCode: "three", output: { not: "text" } };
  const prompt = script(["fail", { code: 500, message: "Broken", data }]);
  const [{ outcome, error }] = (await postRun(gateway, { repository: "app", prompt })).results;
  expect([outcome, error]).toEqual(["failed", { code: "setup_failed", message: "Broken" }]);
});
