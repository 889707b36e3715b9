import { generateKeyPairSync } from "node:crypto";
import { expect, test } from "vitest";
import { forgeAddressOf } from "../../src/config/forge-schema.ts";
import { configFrom } from "../../src/config/load.ts";

const APP = { url: "https://git.example.com/team/app.git", token: "a-token", forge: { type: "gitea" } };
const configOf = (app, more = {}) =>
  configFrom({
    agents: { mock: null },
    ...more,
    repositories: { app: { ...APP, ...app }, ...more.repositories },
  });

test.for([
  ["gitea", "https://git.example.com/team/app.git", undefined, "https://git.example.com/api/v1", "team/app"],
  [
    "gitea",
    "https://bot@example.com:3000/git/team/app/",
    undefined,
    "https://example.com:3000/git/api/v1",
    "team/app",
  ],
  ["gitea", "https://git.example.com/team/app", "http://gitea:3000/", "http://gitea:3000/api/v1", "team/app"],
  ["github", "https://github.com/team/app.js.git", undefined, "https://api.github.com", "team/app.js"],
  ["github", "https://acme.ghe.com/team/app.git", undefined, "https://api.acme.ghe.com", "team/app"],
  ["github", "https://git.example.com/team/app.git", undefined, "https://git.example.com/api/v3", "team/app"],
  ["gitlab", "https://gitlab.com/team/sub/app.git", undefined, "https://gitlab.com/api/v4", "team/sub/app"],
  [
    "gitlab",
    "https://example.com/lab/team/app.git",
    "https://example.com/lab/api/v4/",
    "https://example.com/lab/api/v4",
    "team/app",
  ],
])("the API of %s at %s is found", ([type, url, given, apiUrl, project]) => {
  expect(forgeAddressOf(url, { type, apiUrl: given })).toEqual({ apiUrl, project });
});

test("triggers need only a user, and Forgejo is Gitea", () => {
  expect(
    configOf({ forge: { type: "Forgejo" }, triggers: { user: "local" } }).repositories.app,
  ).toMatchObject({
    forge: { type: "gitea", poll: 60_000 },
    triggers: { label: "agent", rounds: 5, attempts: 3, timeoutMs: 1_800_000, approvals: "reject" },
  });
});

test("an App's key is taken as GitHub hands it out, also from a variable that has it on one line", () => {
  const { privateKey: key } = generateKeyPairSync("rsa", { modulusLength: 1024 });
  const pem = key.export({ type: "pkcs1", format: "pem" });
  for (const privateKey of [pem, pem.replaceAll("\n", "\\n"), pem.replaceAll("\n", "\r\n")]) {
    const { forge } = configOf({ token: undefined, forge: { type: "github", app: { id: 7, privateKey } } })
      .repositories.app;
    expect(forge.app).toEqual({ id: "7", privateKey: key.export({ type: "pkcs8", format: "pem" }) });
  }
});

const triggers = { user: "local" };
test.for([
  [{ token: undefined }, {}, /repositories\.app\.forge: Add the "token"/],
  [{ url: "git@example.com:team/app.git", token: undefined }, {}, /app\.url: A forge needs the https URL/],
  [{ forge: { type: "githb" } }, {}, /forge\.type: .*github/],
  [{ forge: { type: "github", app: { id: 1, privateKey: "app.pem" } } }, {}, /privateKey: Give the content/],
  [{ forge: undefined, triggers }, {}, /app\.triggers: Triggers need a forge/],
  [{ triggers: { user: "bot" } }, {}, /triggers\.user: There is no user "bot"/],
  [{ triggers, users: ["other"] }, {}, /triggers\.user: "local" may not use "app"/],
  [{ triggers: { ...triggers, agent: "mok" } }, {}, /triggers\.agent: There is no agent "mok"/],
  [{ triggers, pushBranches: [] }, {}, /pushBranches: A pull request needs a branch/],
  [
    { triggers },
    { repositories: { twin: { ...APP, triggers } } },
    /twin\.triggers: "app" would answer the same/,
  ],
  [
    { forge: undefined },
    {
      schedules: {
        bump: { cron: "@daily", user: "local", repository: "app", prompt: "Go", pullRequest: true },
      },
    },
    /bump\.pullRequest: This needs a forge/,
  ],
])("%j %j is refused with its cause", ([app, more, message]) => {
  expect(() => configOf(app, more)).toThrow(message);
});
