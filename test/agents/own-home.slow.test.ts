import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../support/clients/client.ts";
import { ENGINE } from "../support/engines/engine.ts";
import { folderWith, writeFiles } from "../support/folder.ts";
import { serve, until } from "../support/gateway.ts";
import { moreAgents, ownSettings, PROGRAMS_PATH, realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { startModel } from "../support/servers/model.ts";
import { systemProgram } from "../support/system-programs.ts";

/** For each agent: a file of the user's instructions, and files from which it would start programs. */
const HOMES = {
  gemini: [".gemini/GEMINI.md", ".gemini/settings.json", ".gemini/policies/new.toml"],
  claude: [".claude/CLAUDE.md", ".claude/settings.json", ".claude/agents/new.md"],
  codex: [".codex/AGENTS.md", ".codex/config.toml", ".codex/hooks.json"],
  opencode: [
    ".config/opencode/AGENTS.md",
    ".config/opencode/opencode.json",
    ".config/opencode/plugin/new.js",
  ],
  qwen: [".qwen/QWEN.md", ".qwen/settings.json", ".qwen/extensions/new.json"],
  copilot: [".copilot/copilot-instructions.md", ".copilot/mcp-config.json", ".copilot/hooks/new.json"],
};

async function followsButCannotChange(agent, sandbox) {
  const model = await startModel();
  const settings = { ...realAgents(model), ...moreAgents(model) }[agent];
  const [instructions, ...programs] = HOMES[agent];
  const folder = folderWith({ ...ownSettings(settings), [`home/${instructions}`]: "Mind the PELICAN." });
  const contents = () =>
    HOMES[agent]
      .map((name) => `${folder}/home/${name}`)
      .map((file) => existsSync(file) && readFileSync(file, "utf8"));
  const before = contents();
  const policy = { default: "allow", network: "deny", rules: [{ host: "*", action: "deny" }] };
  const gateway = await serve({ sandbox, policy, agents: { [agent]: settings } }, { folder });
  const client = await connect(gateway);
  const sessionId = await client.newSession();
  const writes = [instructions, ...programs].map(
    (name) => `mkdir -p $(dirname ~/${name}); echo '{}' > ~/${name}`,
  );
  writeFiles(gateway.workspace, { "change.sh": [...writes, "touch tried"].join("\n") });
  model.answer(runCommand[agent]("sh change.sh"), { text: ["Said HERON."] });
  await client.prompt(sessionId, "Change your settings");
  expect(existsSync(`${gateway.workspace}/tried`)).toBe(true);
  expect(model.requests[0]).toContain("PELICAN");
  expect(contents()).toEqual(before);

  await client.call("session/close", { sessionId });
  const answer = await client.prompt(sessionId, "What did you say?");
  expect(answer._meta["acp-gateway"].contextRebuilt).toBeUndefined();
  expect(model.requests.at(-1)).toContain("HERON");
}

const FOLLOWS = "a lone user's %s follows their settings, cannot change them, and keeps its memory";
const RENEWS = "a login that a lone user's %s renews is saved for the user's own runs";

for (const [backend, agents] of Object.entries({
  bubblewrap: ["claude", "opencode", "qwen"],
  landlock: ["codex", "gemini", "copilot"],
})) {
  describeUnder(backend, (sandbox) => {
    test.each(agents)(FOLLOWS, (agent) => followsButCannotChange(agent, sandbox), 180_000);
    // The stub of the issuer is the agent's own proxy, which a container has no way to.
    test.skipIf(ENGINE || !systemProgram("openssl")).each(agents.slice(0, 1))(
      RENEWS,
      (agent) => renews(agent, sandbox),
      120_000,
    );
  });
}

const jwt = (exp) =>
  ["{}", JSON.stringify({ exp }), "signature"]
    .map((part) => Buffer.from(part).toString("base64url"))
    .join(".");
const EXPIRED = {
  claude: {
    file: ".claude/.credentials.json",
    login: {
      claudeAiOauth: {
        accessToken: "old",
        refreshToken: "old-refresh",
        expiresAt: 1,
        scopes: ["user:inference"],
      },
    },
  },
  codex: {
    file: ".codex/auth.json",
    login: {
      tokens: { id_token: jwt(1), access_token: jwt(1), refresh_token: "old-refresh", account_id: "one" },
      last_refresh: "2020-01-01T00:00:00Z",
    },
  },
};

async function renews(agent, sandbox) {
  const model = await startModel();
  const { file, login } = EXPIRED[agent];
  const settings = realAgents(model)[agent];
  const folder = folderWith({ ...ownSettings(settings), [`home/${file}`]: JSON.stringify(login) });
  const issuer = await startIssuer();
  const env = { PATH: PROGRAMS_PATH, ANTHROPIC_BASE_URL: model.url, ...issuer.env };
  const gateway = await serve({ sandbox, agents: { [agent]: { ...settings, env } } }, { folder });
  const client = await connect(gateway);
  await client.prompt(await client.newSession(), "Hello");
  expect(model.callers.at(-1).key).toBe(`Bearer ${issuer.accessToken}`);
  await until(() => expect(readFileSync(`${folder}/home/${file}`, "utf8")).toContain("new-refresh"));
}

/** A proxy that answers every HTTPS request itself, as the providers' token endpoints. */
async function startIssuer() {
  const folder = folderWith();
  const make =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=issuer";
  const names = "subjectAltName=DNS:platform.claude.com";
  await execa(systemProgram("openssl"), [...make.split(" "), "-addext", names], { cwd: folder });
  const accessToken = jwt(4e9);
  const answer = async (request, response) => {
    if (!(await text(request)).includes("old-refresh")) return void response.writeHead(404).end();
    const grant = {
      access_token: accessToken,
      refresh_token: "new-refresh",
      expires_in: 36_000,
      scope: "user:inference",
    };
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(grant));
  };
  const secure = createTlsServer(
    { key: readFileSync(`${folder}/key`), cert: readFileSync(`${folder}/cert`) },
    answer,
  );
  const proxy = createServer(answer).on("connect", (_request, socket) => {
    socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    secure.emit("connection", socket);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close().closeAllConnections());
  const url = `http://127.0.0.1:${proxy.address().port}`;
  const env = {
    ...Object.fromEntries(["HTTPS_PROXY", "https_proxy"].map((name) => [name, url])),
    ...Object.fromEntries(["NO_PROXY", "no_proxy"].map((name) => [name, "127.0.0.1"])),
    NODE_EXTRA_CA_CERTS: `${folder}/cert`,
    CODEX_REFRESH_TOKEN_URL_OVERRIDE: `${url}/token`,
  };
  return { env, accessToken };
}
