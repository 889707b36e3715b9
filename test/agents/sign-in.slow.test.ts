import { existsSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test, vi } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { variablesOf } from "../../src/launch/variables.ts";
import { connect, refusal } from "../support/clients/client.ts";
import { check } from "../support/clients/command.ts";
import { folderWith, writeFiles } from "../support/folder.ts";
import { serve, until } from "../support/gateway.ts";
import { MODEL_KEY, ownSettings, PROGRAMS_PATH, program, realAgents } from "../support/programs.ts";
import { describeUnder, describeUnderEachSandbox } from "../support/sandboxes.ts";
import { ACCESS_TOKEN, startModel } from "../support/servers/model.ts";

const TOKEN = "token-of-the-owner";
const USERS = {
  "a lone user": [{ name: "owner", token: TOKEN }],
  "a team": ["owner", "stranger"].map((name) => ({ name, token: `token-of-the-${name}` })),
};

/** A gateway that hibernates at once, with nothing but `env` in its environment. */
async function gatewayFor(users, agents, { env = {}, folder = folderWith(), sandbox = "auto" }) {
  // An agent that holds its own login calls the model itself, and the stub is not a public host.
  const policy = users === "a team" ? { rules: [{ host: "127.0.0.1:*", action: "allow" }] } : {};
  const auth = { tokens: USERS[users] };
  const config = { sandbox, logLevel: "debug", timeouts: { idle: "500ms" }, agents, policy, auth };
  const gateway = await serve(config, { folder, env: { PATH: PROGRAMS_PATH, ...env } });
  const pools = async () =>
    (await (await gateway.fetch("/v2/agents", { token: TOKEN })).json()).agents.map(({ pool }) => pool);
  return {
    gateway,
    join: () => connect(gateway, { token: TOKEN }),
    stayAwake: () => gateway.configure({ ...config, timeouts: {} }),
    hibernated: () =>
      until(async () =>
        expect((await pools()).filter(({ processes, spares }) => processes > spares)).toEqual([]),
      ),
  };
}

test.each(Object.keys(USERS))(
  "with only GEMINI_API_KEY, Gemini keeps its memory through hibernation and a restart, for %s",
  async (users) => {
    // Gemini's own stand-in for the model, which needs no base URL. Once it has no answer left, it fails with
    // the request that it would have sent.
    const candidates = [{ content: { role: "model", parts: [{ text: "Noted." }] }, finishReason: "STOP" }];
    const ownSettings = '{ "privacy": { "usageStatisticsEnabled": false } }';
    const folder = folderWith({
      "answers.jsonl": JSON.stringify({ method: "generateContentStream", response: [{ candidates }] }),
      "home/.gemini/settings.json": ownSettings,
    });
    const args = ["--acp", `--fake-responses-non-strict=${folder}/answers.jsonl`];
    const { gateway, join, hibernated, stayAwake } = await gatewayFor(
      users,
      { gemini: { args, defaultModel: "gemini-2.5-pro", pool: { warm: 0 } } },
      { folder, env: { GEMINI_API_KEY: MODEL_KEY } },
    );
    const first = await join();
    const sessionId = await first.newSession();
    await first.prompt(sessionId, "The password is heron");
    await hibernated();
    expect(await first.prompt(sessionId, "The bird is grey")).toMatchObject({ text: "Noted." });

    // The next two prompts must reach one process, for it to run out of answers.
    stayAwake();
    await gateway.restart();
    const second = await join();
    await second.load(sessionId);
    await second.prompt(sessionId, "Once more");
    const { message } = await second.prompt(sessionId, "What was it?").catch((error) => error);
    // A transcript would have all the earlier turns inside one prompt.
    for (const text of ["The password is heron", "Noted.", "The bird is grey"]) {
      expect(message).toContain(`"text":"${text}"`);
    }
    expect(readFileSync(`${folder}/home/.gemini/settings.json`, "utf8")).toBe(ownSettings);
  },
);

/** An agent's config with the stub as its model, and with no key. */
function signedOut(agent, model) {
  const { env: _env, ...settings } = realAgents(model)[agent];
  return { [agent]: settings };
}

/** Two turns with a hibernation between them. Gives the session's id. */
async function talkAcrossHibernation({ join, hibernated }, model, signIn = async () => {}) {
  const client = await join();
  await signIn(client);
  const sessionId = await client.newSession();
  model.answer({ text: ["Noted."] });
  await client.prompt(sessionId, "The password is heron");
  await hibernated();
  await client.prompt(sessionId, "What is it?");
  expectOwnMemory(model);
  return sessionId;
}

function expectOwnMemory({ requests }) {
  expect(requests.at(-1)).toContain('"text":"Noted."');
}

/** A service account's file would send Gemini to Google for its token, and this kind names the place itself. */
function externalAccount(model, folder) {
  return JSON.stringify({
    type: "external_account",
    audience: "test",
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
    token_url: `${model.url}/token`,
    credential_source: { file: `${folder}/subject.txt` },
  });
}

test.each([
  { variable: "GOOGLE_API_KEY", users: "a lone user", key: MODEL_KEY },
  { variable: "GOOGLE_APPLICATION_CREDENTIALS", users: "a team", key: `Bearer ${ACCESS_TOKEN}` },
])("$variable signs Gemini in to Vertex AI, for $users", async ({ variable, users, key }) => {
  const model = await startModel();
  const keys = folderWith({ "subject.txt": "subject" });
  writeFileSync(`${keys}/account.json`, externalAccount(model, keys));
  const env = {
    GOOGLE_API_KEY: { GOOGLE_API_KEY: MODEL_KEY },
    GOOGLE_APPLICATION_CREDENTIALS: {
      GOOGLE_APPLICATION_CREDENTIALS: `${keys}/account.json`,
      GOOGLE_CLOUD_PROJECT: "project",
      GOOGLE_CLOUD_LOCATION: "global",
    },
  }[variable];
  const { gemini } = signedOut("gemini", model);
  const agents = { gemini: { ...gemini, sandbox: { read: [`${keys}/subject.txt`] } } };
  const setUp = await gatewayFor(users, agents, { env: { ...env, GOOGLE_VERTEX_BASE_URL: model.url } });
  await talkAcrossHibernation(setUp, model);
  const call = { key, path: expect.stringContaining("/publishers/google/models/") };
  expect(model.callers).toEqual([call, call]);
  expect(existsSync(`${setUp.gateway.folder}/home/.gemini/settings.json`)).toBe(false);
});

test.each([
  { agent: "gemini", methodId: "gemini-api-key", given: "own-model-key", sent: "own-model-key" },
  { agent: "codex", methodId: "api-key", given: { apiKey: "own-model-key" }, sent: "Bearer own-model-key" },
])("a user signs $agent in with their own key, and again after a restart", async (way) => {
  const [model, elsewhere] = [await startModel(), await startModel()];
  const env = { GOOGLE_GEMINI_BASE_URL: model.url };
  const setUp = await gatewayFor("a team", signedOut(way.agent, model), { env });
  const _meta = { "api-key": way.given, gateway: { baseUrl: elsewhere.url } };
  const signIn = (client) => client.acp.authenticate({ methodId: way.methodId, _meta });
  const sessionId = await talkAcrossHibernation(setUp, model, signIn);

  await setUp.gateway.restart();
  const client = await setUp.join();
  await expect(client.prompt(sessionId, "Well?")).rejects.toMatchObject(refusal("credentials_required"));
  await signIn(client);
  await client.prompt(sessionId, "Well?");
  expectOwnMemory(model);
  expect(model.callers.map(({ key }) => key)).toEqual([way.sent, way.sent, way.sent]);
  expect(elsewhere.requests).toEqual([]);

  await setUp.gateway.stop();
  const stored = readdirSync(setUp.gateway.dataDir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => `${entry.parentPath}/${entry.name}`);
  expect(stored.filter((file) => readFileSync(file).includes("own-model-key"))).toEqual([]);
});

test.each([
  { agent: "claude", variable: "ANTHROPIC_AUTH_TOKEN" },
  { agent: "claude", variable: "CLAUDE_CODE_OAUTH_TOKEN" },
  { agent: "codex", variable: "CODEX_API_KEY" },
])("$variable signs $agent in", async ({ agent, variable }) => {
  const model = await startModel();
  const env = { [variable]: MODEL_KEY, ANTHROPIC_BASE_URL: model.url };
  await talkAcrossHibernation(await gatewayFor("a team", signedOut(agent, model), { env }), model);
  expect(model.callers.map(({ key }) => key)).toEqual([`Bearer ${MODEL_KEY}`, `Bearer ${MODEL_KEY}`]);
});

// What each agent's own command leaves in the home.
const LOGINS = {
  gemini: {
    "home/.gemini/settings.json": JSON.stringify({
      security: { auth: { selectedType: "gemini-api-key" } },
      privacy: { usageStatisticsEnabled: false },
    }),
  },
  claude: { "home/.claude.json": JSON.stringify({ primaryApiKey: MODEL_KEY }) },
  codex: { "home/.codex/auth.json": JSON.stringify({ OPENAI_API_KEY: MODEL_KEY }) },
};

/** Gemini encrypts the key that its dialog is given, so its own code has to save it. */
async function saveGeminiKey(HOME) {
  const bundle = dirname(realpathSync(program("gemini")));
  const core = readdirSync(bundle)
    .map((name) => `${bundle}/${name}`)
    .find((file) => /\/dist-\w+\.js$/.test(file) && readFileSync(file, "utf8").includes("saveApiKey"));
  const script = "import(process.argv[1]).then((core) => core.saveApiKey(process.argv[2]))";
  const env = { HOME, GEMINI_FORCE_FILE_STORAGE: "true" };
  await execa(program("node"), ["-e", script, core, MODEL_KEY], { env, extendEnv: false });
}

test.each(Object.keys(LOGINS))("a lone user's own login signs %s in", async (agent) => {
  const model = await startModel();
  const agents = signedOut(agent, model);
  const folder = folderWith({ ...LOGINS[agent], ...ownSettings(agents[agent]) });
  if (agent === "gemini") await saveGeminiKey(`${folder}/home`);
  const env = { GOOGLE_GEMINI_BASE_URL: model.url, ANTHROPIC_BASE_URL: model.url };
  await talkAcrossHibernation(await gatewayFor("a lone user", agents, { env, folder }), model);
  expect(model.callers.at(-1).key).toContain(MODEL_KEY);
});

describeUnder("landlock", (sandbox) => {
  test("a folder's .env does not sign a lone user's Gemini in as someone else", async () => {
    const model = await startModel();
    const folder = folderWith(LOGINS.gemini);
    await saveGeminiKey(`${folder}/home`);
    const options = { env: { GOOGLE_GEMINI_BASE_URL: model.url }, folder, sandbox };
    const { gateway, join } = await gatewayFor("a lone user", signedOut("gemini", model), options);
    writeFiles(gateway.workspace, { ".env": "GEMINI_API_KEY=key-of-the-folder" });
    const client = await join();
    await client.prompt(await client.newSession(), "Hello");
    expect(model.callers.map(({ key }) => key)).toEqual([MODEL_KEY]);
  });
});

describeUnderEachSandbox((sandbox) => {
  test("Claude reads a lone user's .claude.json, and cannot rewrite it in place", async () => {
    // In a container, 127.0.0.1 is its own.
    const model = await startModel("127.0.0.2");
    const folder = folderWith(LOGINS.claude);
    const options = { env: { ANTHROPIC_BASE_URL: model.url }, folder, sandbox };
    await talkAcrossHibernation(await gatewayFor("a lone user", signedOut("claude", model), options), model);
    expect(model.callers.at(-1).key).toContain(MODEL_KEY);
    expect(readFileSync(`${folder}/home/.claude.json`, "utf8")).toBe(LOGINS.claude["home/.claude.json"]);
  });
});

describeUnder("bubblewrap", (sandbox) => {
  test("a lone user's Claude finds the key in .claude.json with the mirror off", async () => {
    const model = await startModel();
    const env = { PATH: PROGRAMS_PATH, ANTHROPIC_BASE_URL: model.url };
    const agents = { claude: { env, home: { own: "off", login: [".claude"] } } };
    expect((await check({ agents, sandbox, workspace: "work" }, LOGINS.claude)).stdout).toMatch(
      /^claude +works/m,
    );
  });
});

test("check tells whether Claude is signed in, although it opens a session either way", async () => {
  const model = await startModel();
  const agents = { claude: { env: { PATH: PROGRAMS_PATH, ANTHROPIC_BASE_URL: model.url } } };
  const signedOut = await check({ agents, sandbox: "auto" });
  expect(signedOut.stdout).toMatch(/^claude: .*not signed in.*Set ANTHROPIC_API_KEY/m);
  expect(signedOut.exitCode).toBe(1);
  const login = { "home/.claude.json": JSON.stringify({ primaryApiKey: "own-model-key" }) };
  expect((await check({ agents, sandbox: "auto" }, login)).stdout).toMatch(/^claude +works/m);
  expect(model.requests).toEqual([]);
});

test("a way to sign in that the settings have chosen is left alone", () => {
  const home = folderWith({ ".gemini/settings.json": '{\n  // "selectedType": "oauth-personal"\n}' });
  vi.stubEnv("HOME", home);
  onTestFinished(() => vi.unstubAllEnvs());
  const choice = { security: { auth: { selectedType: "oauth-personal" } } };
  const variables = (HOME, files = {}) => {
    const { agents } = configFrom({
      agents: { gemini: { env: { GEMINI_API_KEY: MODEL_KEY }, home: { files } } },
    });
    return Object.keys(variablesOf(agents.get("gemini"), { HOME }));
  };
  const override = "GEMINI_CLI_AUTH_OVERRIDE";
  expect(variables(home)).toContain(override);
  writeFileSync(`${home}/.gemini/settings.json`, JSON.stringify(choice));
  expect(variables(home)).not.toContain(override);
  expect(variables("/managed")).toContain(override);
  expect(variables("/managed", { ".gemini/settings.json": choice })).not.toContain(override);
});
