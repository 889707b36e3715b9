import { once } from "node:events";
import { expect, test } from "vitest";
import { script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

const run = (gateway, args, env) =>
  runCommand(args, gateway.folder, {
    ACP_GATEWAY_URL: gateway.url,
    ACP_GATEWAY_TOKEN: gateway.token,
    ...env,
  });

test("run streams the reply to stdout and tool calls to stderr, and --session goes on", async () => {
  const gateway = await sharedGateway();
  const first = await run(gateway, ["run", "hello", "--agent", "mock"]);
  expect(first).toMatchObject({ exitCode: 0, stdout: 'You said: "hello"\n\nThat was turn 1.' });
  expect(first.stderr).toMatch(/^• Count.*\n✓ Count.*\nmock: end_turn in [\d.]+ s/);
  const [, sessionId] = /--session (\S+)/.exec(first.stderr);
  const { stdout } = await run(gateway, ["run", "again", "--session", sessionId, "--json"]);
  expect(JSON.parse(stdout).results).toMatchObject([
    { agent: "mock", sessionId, stopReason: "end_turn", text: 'You said: "again"\n\nThat was turn 2.' },
  ]);

  const status = (await run(gateway, ["status"])).stdout;
  expect(status).toMatch(/^mock +1 of 16 +0 +0 +0 +closed +\d+ ms +1\.0\.0$/m);
  expect(status).toMatch(new RegExp(`^${sessionId} .* mock +idle +2 +hello$`, "m"));
});

test.each([
  ["y\n", "Permission allowed."],
  ["you must be joking\n", "Permission rejected."],
  ["", "Permission rejected."],
])("run shows the diff, and takes %j as its answer", async (input, reply) => {
  const running = run(await sharedGateway(), ["run", "trigger-permission", "--agent", "mock"]);
  running.stdin.end(input);
  const { stdout, stderr } = await running;
  expect(stderr).toMatch(/mock asks: Edit notes.txt\n.*\n {2}- draft\n {2}\+ final\n\[y\] Allow/);
  expect(stdout).toBe(reply);
});

test.each([
  ["SIGINT", 130],
  ["SIGTERM", 143],
])("%s cancels the turn", async (signal, exitCode) => {
  const gateway = await sharedGateway();
  const running = run(gateway, ["run", "trigger-cancel", "--agent", "mock"]);
  running.stdout.once("data", () => running.kill(signal));
  expect(await running).toMatchObject({ exitCode, stderr: expect.stringContaining("mock: cancelled") });
  await until(() => expect(gateway.stderr).toContain('"stopReason":"cancelled"'));
});

test("several agents' answers stand side by side, and one failure fails the command", async () => {
  const agents = {
    left: scripted(),
    right: scripted(),
    broken: scripted({ env: { FAULT: "exit-at-start" } }),
  };
  const args = [
    "run",
    "日本語 and some words to wrap round",
    ...Object.keys(agents).flatMap((name) => ["--agent", name]),
  ];
  const { stdout, exitCode } = await run(await sharedGateway({ agents }), args, { COLUMNS: "63" });
  const lines = stdout.split("\n");
  expect(lines[0]).toMatch(/^left: end_turn in [\d.]+ s +│ right: end_turn in [\d.]+ s$/);
  expect(lines[2]).toBe("日本語 and some words to wrap  │ 日本語 and some words to wrap");
  expect(stdout).toContain("\n\nbroken: agent_exited in");
  expect(exitCode).toBe(1);
});

test("an agent's text cannot steer the terminal", async () => {
  const { stdout } = await run(await sharedGateway(), [
    "run",
    script(["say", "a\u001b]0;title\u0007b\u001b"], ["say", "[2J\rc"]),
  ]);
  expect(stdout).toBe("ab[2Jc");
});

test("a wrong token, address or session names its fix, and exits non-zero", async () => {
  const gateway = await sharedUsers();
  const failure = (text) => ({ exitCode: 1, stderr: expect.stringContaining(text) });
  expect(await run(gateway, ["status"])).toMatchObject(failure("Set ACP_GATEWAY_TOKEN"));
  expect(await run(gateway, ["run", "x"], { ACP_GATEWAY_TOKEN: "guess" })).toMatchObject(
    failure("refused the token"),
  );
  expect(await run(gateway, ["run", "x", "--url", "localhost:2468"])).toMatchObject(
    failure("http://127.0.0.1:2468"),
  );
  expect(await run(gateway, ["run", "x", "--session", "gone"], { ACP_GATEWAY_TOKEN: "owner" })).toMatchObject(
    failure("session_not_found"),
  );
});

test("with -, the prompt comes from stdin, and what is rejected is listed and can fail the command", async () => {
  const gateway = await sharedGateway();
  const piped = (input, ...flags) => {
    const running = run(gateway, ["run", "-", "--json", ...flags]);
    running.stdin.end(input);
    return running;
  };
  const prompt = script(["permission"]);
  const [lenient, strict, empty] = await Promise.all([
    piped(prompt),
    piped(prompt, "--fail-on-rejected"),
    piped("\n"),
  ]);
  expect(JSON.parse(lenient.stdout).results[0].rejected).toEqual([
    { title: "make", kind: "execute", by: gateway.nameOf("local"), rule: expect.any(String) },
  ]);
  expect([lenient.exitCode, strict.exitCode, empty.exitCode]).toEqual([0, 1, 1]);
  expect(empty.stderr).toContain("no prompt on stdin");
});

test("--approvals wait leaves a question to /v2/approvals", async () => {
  const gateway = await sharedGateway();
  const running = run(gateway, ["run", script(["permission"]), "--approvals", "wait"]);
  running.stdin.end();
  await once(running.stderr, "data");
  const { approvals } = await (await gateway.fetch("/v2/approvals")).json();
  await gateway.fetch(`/v2/approvals/${approvals[0].id}`, { json: { optionId: "allow_once" } });
  expect(await running).toMatchObject({ exitCode: 0, stdout: "allow_once" });
});

test("--session leaves the question of someone else's turn to them", async () => {
  const gateway = await sharedGateway();
  const waiting = async () => (await (await gateway.fetch("/v2/approvals")).json()).approvals;
  const first = run(gateway, ["run", script(["permission"]), "--approvals", "wait"]);
  await once(first.stderr, "data");
  first.kill("SIGKILL");
  await first;
  const [{ id, sessionId }] = await waiting();
  const second = run(gateway, ["run", "-", "--session", sessionId]);
  second.stdin.end("hello");
  expect((await second).stderr).toContain("session_busy");
  expect(await waiting()).toMatchObject([{ id }]);
  await gateway.fetch(`/v2/approvals/${id}`, { json: { optionId: "allow_once" } });
  await until(async () =>
    expect((await (await gateway.fetch(`/v2/sessions/${sessionId}`)).json()).state).toBe("idle"),
  );

  const own = run(gateway, ["run", "-", "--session", sessionId]);
  own.stdin.end(script(["permission"]));
  expect((await own).stdout).toBe("reject_once");
});

test("a command that the agent calls completed gets no tick if its exit status is not 0", async () => {
  const text = "Command exited with code: 2";
  const endings = {
    fine: { rawOutput: { exit_code: 0 } },
    raw: { rawOutput: { exit_code: 1 } },
    said: { content: [{ type: "content", content: { type: "text", text } }] },
    meta: { _meta: { terminal_exit: { exit_code: 3 } } },
  };
  const steps = Object.entries(endings).map(([title, ending]) => [
    "update",
    { sessionUpdate: "tool_call", toolCallId: title, title, kind: "execute", status: "completed", ...ending },
  ]);
  const { stderr } = await run(await sharedGateway(), ["run", script(...steps)]);
  expect(stderr).toContain("✓ fine\n✗ raw (exit 1)\n✗ said (exit 2)\n✗ meta (exit 3)\n");
});
