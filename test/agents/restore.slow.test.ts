import { expect, test } from "vitest";
import { until } from "../support/gateway.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { gitServer } from "../support/servers/git-server.ts";

const workersOf = (gateway) =>
  gateway.logs.filter(({ msg }) => msg === "worker started").map(({ worker }) => worker);
const gone = (pid) => until(() => expect(() => process.kill(pid, 0)).toThrow("ESRCH"));

async function afterFirstTurn(agent, timeouts = {}) {
  const session = await realSession(agent, { logLevel: "debug", timeouts });
  session.model.answer({ text: ["Noted."] }, { text: ["Heron."] });
  await session.prompt("The password is heron");
  return { ...session, worker: workersOf(session.gateway).at(-1) };
}

/** The agent's own record holds the first answer as the model's. A transcript would be inside a prompt. */
function expectOwnMemory({ model, gateway, worker }, answer) {
  expect(answer).toMatchObject({ stopReason: "end_turn", text: expect.stringMatching(/Heron\.$/) });
  expect(answer.text).not.toContain("Noted.");
  expect(workersOf(gateway).at(-1)).not.toBe(worker);
  const { contents, messages, input } = JSON.parse(model.requests.at(-1));
  const said = (...roles) =>
    JSON.stringify((contents ?? messages ?? input).filter(({ role }) => roles.includes(role)));
  expect(said("user")).toContain("The password is heron");
  expect(said("model", "assistant")).toContain("Noted.");
}

test.each(["gemini", "claude", "codex"])("%s remembers the first turn after hibernation", async (agent) => {
  const session = await afterFirstTurn(agent, { idle: "500ms" });
  await gone(session.worker);
  expectOwnMemory(session, await session.prompt("What is it?"));
});

test.for([
  { agent: "gemini", lone: false },
  { agent: "claude", lone: false },
  { agent: "codex", lone: false },
  { agent: "claude", lone: true },
])(
  "$agent runs what setup has installed in a task's home, and remembers there (lone: $lone)",
  { timeout: 120_000 },
  async ({ agent, lone }) => {
    const { url, token } = await gitServer({ "a.txt": "" });
    const setup = `mkdir ~/bin; echo 'echo "$MODE in the project"' > ~/bin/node; chmod +x ~/bin/node`;
    const repositories = { app: { url, token, setup, env: { MODE: "test" } } };
    const { model, gateway, client } = await realSession(agent, { lone, repositories, logLevel: "debug" });
    const id = await client.newSession({ _meta: { "acp-gateway": { checkout: { repository: "app" } } } });
    model.answer(runCommand[agent]("node tool.js"), { text: ["Noted."] }, { text: ["Heron."] });
    await client.prompt(id, "The password is heron");
    expect(model.requests.join()).toContain("test in the project");
    const worker = workersOf(gateway).at(-1);
    await client.call("session/close", { sessionId: id });
    await client.load(id);
    expectOwnMemory({ model, gateway, worker }, await client.prompt(id, "What is it?"));
  },
);

test("Gemini remembers the first turn after its process is killed", async () => {
  const session = await afterFirstTurn("gemini");
  process.kill(-session.worker, "SIGKILL");
  await until(() => expect(session.gateway.stderr).toContain("worker failed"));
  expectOwnMemory(session, await session.prompt("What is it?"));
});

test("Gemini remembers the first turn after the gateway is killed", async () => {
  const session = await afterFirstTurn("gemini");
  await session.gateway.restart("SIGKILL");
  const client = await session.join();
  await client.load(session.sessionId);
  expect(client.text(session.sessionId)).toBe("Noted.");
  expectOwnMemory(session, await client.prompt(session.sessionId, "What is it?"));
});
