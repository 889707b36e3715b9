import { expect, test } from "vitest";
import { script } from "./support/client.ts";
import { runCommand } from "./support/command.ts";
import { scripted, serve, until } from "./support/gateway.ts";
import { serveUsers } from "./support/users.ts";

const run = (gateway, args, env) =>
  runCommand(args, gateway.folder, { ACP_GATEWAY_URL: gateway.url, ...env });

test("run streams the reply to stdout and tool calls to stderr, and --session goes on", async () => {
  const gateway = await serve();
  const first = await run(gateway, ["run", "hello", "--agent", "mock"]);
  expect(first).toMatchObject({ exitCode: 0, stdout: 'You said: "hello"\n\nThat was turn 1.' });
  expect(first.stderr).toMatch(/^• Count.*\n✓ Count.*\nmock: end_turn in [\d.]+ s/);
  const [, sessionId] = /--session (\S+)/.exec(first.stderr);
  const { stdout } = await run(gateway, ["run", "again", "--session", sessionId, "--json"]);
  expect(JSON.parse(stdout).results).toMatchObject([
    { agent: "mock", sessionId, stopReason: "end_turn", text: 'You said: "again"\n\nThat was turn 2.' },
  ]);

  const status = (await run(gateway, ["status"])).stdout;
  expect(status).toMatch(/^mock +1 of 16 +0 +0 +0 +closed +\d+ ms$/m);
  expect(status).toMatch(new RegExp(`^${sessionId} .* mock +idle +2 +hello$`, "m"));
});

test.each([
  ["y\n", "Permission allowed."],
  ["you must be joking\n", "Permission rejected."],
  ["", "Permission rejected."],
])("run shows the diff, and takes %j as its answer", async (input, reply) => {
  const running = run(await serve(), ["run", "trigger-permission", "--agent", "mock"]);
  running.stdin.end(input);
  const { stdout, stderr } = await running;
  expect(stderr).toMatch(/mock asks: Edit notes.txt\n.*\n {2}- draft\n {2}\+ final\n\[y\] Allow/);
  expect(stdout).toBe(reply);
});

test("Ctrl-C cancels the turn", async () => {
  const gateway = await serve();
  const running = run(gateway, ["run", "trigger-cancel", "--agent", "mock"]);
  running.stdout.once("data", () => running.kill("SIGINT"));
  expect(await running).toMatchObject({ exitCode: 130, stderr: expect.stringContaining("mock: cancelled") });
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
  const { stdout, exitCode } = await run(await serve({ agents }), args, { COLUMNS: "63" });
  const lines = stdout.split("\n");
  expect(lines[0]).toMatch(/^left: end_turn in [\d.]+ s +│ right: end_turn in [\d.]+ s$/);
  expect(lines[2]).toBe("日本語 and some words to wrap  │ 日本語 and some words to wrap");
  expect(stdout).toContain("\n\nbroken: agent_exited in");
  expect(exitCode).toBe(1);
});

test("an agent's text cannot steer the terminal", async () => {
  const { stdout } = await run(await serve(), [
    "run",
    script(["say", "a\u001b]0;title\u0007b\u001b"], ["say", "[2J\rc"]),
  ]);
  expect(stdout).toBe("ab[2Jc");
});

test("a wrong token, address or session names its fix, and exits non-zero", async () => {
  const gateway = await serveUsers();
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
