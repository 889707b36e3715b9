import { expect, onTestFinished } from "vitest";
import { reviewAndPush, sessionOn } from "../checkouts.ts";
import { choose, connect } from "../clients/client.ts";
import { runCommand as cli } from "../clients/command.ts";
import { scratch, until } from "../gateway.ts";
import { MODEL_KEY } from "../programs.ts";
import { runCommand } from "../real-session.ts";
import { gitServer } from "../servers/git-server.ts";
import { startModel } from "../servers/model.ts";
import { freePort } from "../system-programs.ts";
import { IMAGES } from "./engine.ts";

/** The gateway's image with Claude added, which .ci/engines/make-team-image builds. */
export const TEAM_IMAGE = "localhost/acp-gateway-team:1";

const queryWith = (operator) => `QUERY = "SELECT 2 ${operator} 3"\n`;

/** Its test needs Python and PostgreSQL, which the gateway's image lacks. */
const FILES = {
  "sums.py": queryWith("-"),
  "test.py": `import os, psycopg2, sums
cursor = psycopg2.connect(os.environ["DATABASE_URL"]).cursor()
cursor.execute(sums.QUERY)
print("The database says", total := cursor.fetchone()[0])
assert total == 5
`,
  "start-db.sh": `set -e
initdb --pgdata /tmp/db --username app --auth trust --no-sync >/dev/null
pg_ctl --pgdata /tmp/db --log /tmp/db.log --options '-k /tmp' --wait start
`,
  "serve.sh": `setsid python3 -m http.server --bind 127.0.0.1 8000 </dev/null >/dev/null 2>&1 &
curl --silent --retry 60 --retry-connrefused --retry-delay 1 --noproxy '*' http://127.0.0.1:8000/sums.py
`,
  "visit.sh": `curl --silent --noproxy '*' http://127.0.0.1:8000/sums.py; echo "curl ended with $?"\n`,
  // Three times the limit and no more, in case the limit does not hold.
  "hog.sh": `python3 -c 'held = [b"x" * 2**26 for _ in range(48)]'; echo "The hog ended with $?"\n`,
  ".gitignore": "__pycache__/\n",
};

/**
 * A team's project, with its git server and a stub for the model, which listen on `host` until the test ends. Give a
 * gateway that runs `TEAM_IMAGE` this `config` and two users, and then call `expectTeamToWork`.
 */
export async function teamProject(host: string) {
  const [remote, model] = [await gitServer(FILES, host), await startModel(host)];
  const agents = {
    gemini: {
      preset: "gemini",
      // Naming a model skips the call that chooses one.
      defaultModel: "gemini-2.5-pro",
      env: { GEMINI_API_KEY: MODEL_KEY, GOOGLE_GEMINI_BASE_URL: model.url },
    },
    claude: { preset: "claude", env: { ANTHROPIC_API_KEY: MODEL_KEY, ANTHROPIC_BASE_URL: model.url } },
  };
  const app = {
    url: remote.url,
    token: remote.token,
    image: IMAGES.project,
    env: { DATABASE_URL: "postgresql://app@127.0.0.1/postgres" },
    start: "sh start-db.sh",
    verify: "python3 test.py",
    limits: { memory: "1GB" },
  };
  return { remote, model, config: { agents, repositories: { app } } };
}

/**
 * One user works on the project with Gemini through the first of `urls`, and the other with Claude through the last.
 * Gives their sessions, whose environments are still open.
 */
export async function expectTeamToWork(project, { urls, tokens }: { urls: string[]; tokens: string[] }) {
  const owner = await openTask(project, "gemini", urls[0], tokens[0]);
  const neighbour = await openTask(project, "claude", urls.at(-1), tokens[1]);

  for (const task of [owner, neighbour]) {
    expect(await task.run("python3 test.py")).toContain("The database says -1");
    await task.run("sed -i 's/-/+/' sums.py");
    expect(await task.verify()).toMatchObject({
      exitCode: 0,
      output: expect.stringContaining("The database says 5"),
    });
    const { branch, paths } = await reviewAndPush(project.remote, task);
    expect(paths).toEqual(["sums.py"]);
    expect(project.remote.git("show", `${branch}:sums.py`)).toBe(queryWith("+").trim());
  }

  expect(await owner.run("sh serve.sh")).toContain("SELECT 2 + 3");
  expect(await neighbour.run("sh visit.sh")).toContain("curl ended with 7");
  const refused = await forward(owner.id, urls.at(-1), tokens[1]);
  expect(await refused.command).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/session/i) });
  const allowed = await forward(owner.id, urls.at(-1), tokens[0]);
  const page = async () => (await fetch(`${allowed.url}/sums.py`)).text();
  expect(await until(page)).toBe(queryWith("+"));

  expect(await neighbour.run("sh hog.sh")).toContain("The hog ended with 137");
  for (const task of [neighbour, owner])
    expect(await task.run("python3 test.py")).toContain("The database says 5");
  // The same server as before, so the owner's environment has lasted.
  expect(await page()).toBe(queryWith("+"));
  return [owner, neighbour];
}

async function openTask({ model }, agent, url, token) {
  const gateway = {
    url,
    fetch: (path, { json, headers, ...init } = {}) =>
      fetch(url + path, {
        ...(json && { method: "POST", body: JSON.stringify(json) }),
        headers: {
          authorization: `Bearer ${token}`,
          ...(json && { "content-type": "application/json" }),
          ...headers,
        },
        ...init,
      }),
  };
  const handlers = { requestPermission: async (request) => choose("allow_once")(request) };
  let client = await connect(gateway, { token, agent, handlers });
  const _meta = { "acp-gateway": { checkout: { repository: "app" } } };
  const answer = await client.call("session/new", { cwd: "/", mcpServers: [], _meta });
  return {
    ...sessionOn(gateway, client, answer, token),
    /** For after a restart of the gateway. */
    async reconnect() {
      client = await connect(gateway, { token, agent, handlers });
      await client.load(answer.sessionId);
    },
    /** One turn, in which the agent runs a command. Gives what it then told the model, from that command on. */
    async run(command) {
      model.answer(runCommand[agent](command), { text: ["Ran it."] });
      expect(await client.prompt(answer.sessionId, "Run the next step.")).toMatchObject({
        stopReason: "end_turn",
        text: expect.stringContaining("Ran it."),
      });
      const history = model.requests.at(-1);
      return history.slice(history.lastIndexOf("Run the next step."));
    },
  };
}

/** Runs `acp-gateway forward` to the project's server, until the test ends. */
async function forward(sessionId, url, token) {
  const port = await freePort();
  const env = { ACP_GATEWAY_URL: url, ACP_GATEWAY_TOKEN: token };
  const command = cli(["forward", sessionId, `${port}:8000`], scratch(), env);
  onTestFinished(() => void command.kill());
  return { command, url: `http://127.0.0.1:${port}` };
}
