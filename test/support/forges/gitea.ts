import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { removeFolder } from "../folder.ts";
import { until } from "../gateway.ts";
import { freePort, systemProgram } from "../system-programs.ts";
import { onWorkerEnd } from "../vitest-worker.ts";

const program = systemProgram("gitea", ["/opt/acp-gateway-gitea/bin"]);
export const hasGitea = program !== undefined;

const PASSWORD = "only-for-these-tests";
const NOBODY = 65534;
const STATES = { failed: "failure", passed: "success", pending: "pending" };
const REVIEWS = { changes: "REQUEST_CHANGES", comment: "COMMENT", approve: "APPROVED" };

let server: ReturnType<typeof startServer> | undefined;
let projects = 0;

/** A new, empty repository on a real Gitea, which a worker's tests share. See forge.ts for what it gives. */
export async function giteaProject({ owner = "dev" } = {}) {
  server ??= startServer();
  const { url, folder, api, tokenFor, tokens } = await server;
  const name = `app-${++projects}`;
  const repo = `/repos/${owner}/${name}`;
  await api("dev", owner === "dev" ? "/user/repos" : `/orgs/${owner}/repos`, {
    name,
    default_branch: "main",
  });
  for (const [user, permission] of Object.entries({ bot: "write", colleague: "write", guest: "read" }))
    await api("dev", `${repo}/collaborators/${user}`, { permission }, "PUT");
  const pushUrlOf = (user, path) => `${url.replace("//", `//${user}:${tokens[user]}@`)}/${path}.git`;
  const pullOf = ({ number, title, body, draft, state, merged, head, base, user }) => ({
    ...{ kind: "pull", number, body, draft, author: user.login },
    title: title.replace(/^WIP: /, ""),
    state: merged ? "merged" : state,
    ...{ branch: head.label, base: base.ref, head: head.sha },
  });
  const openPull = async (by, wish) => pullOf(await api(by, `${repo}/pulls`, { base: "main", ...wish }));

  return {
    type: "gitea",
    origin: url,
    path: `/${owner}/${name}.git`,
    token: tokens.bot,
    pushUrl: pushUrlOf("colleague", `${owner}/${name}`),
    dir: join(folder, "repositories", owner, `${name}.git`),
    weakToken: async () => ({
      token: await tokenFor("bot", ["read:user", "write:repository", "read:issue"]),
      lacks: "write:issue",
    }),
    /** Gitea's own routes, for what only it is tested with. */
    api,
    repo,

    /** It takes a repository for empty until a moment after its first push. */
    filled: () => until(() => api("dev", `${repo}/pulls`)),
    async openIssue({ title, body }, by) {
      return { kind: "issue", number: (await api(by, `${repo}/issues`, { title, body })).number };
    },
    editIssue: ({ number }, body, by) => api(by, `${repo}/issues/${number}`, { body }, "PATCH"),
    isOpen: async ({ number }) => (await api("dev", `${repo}/issues/${number}`)).state === "open",
    async addLabel({ number }, label, by) {
      const known = (await api("dev", `${repo}/labels`)).find((each) => each.name === label);
      const { id } = known ?? (await api("dev", `${repo}/labels`, { name: label, color: "#000000" }));
      await api(by, `${repo}/issues/${number}/labels`, { labels: [id] });
    },
    comment: async ({ number }, body, by) =>
      (await api(by, `${repo}/issues/${number}/comments`, { body })).id,
    editComment: (_subject, id, body, by) => api(by, `${repo}/issues/comments/${id}`, { body }, "PATCH"),
    deleteComment: (_subject, id) => api("dev", `${repo}/issues/comments/${id}`, undefined, "DELETE"),
    comments: async ({ number }) =>
      (await api("dev", `${repo}/issues/${number}/comments`)).map(({ id, user, body }) => ({
        id,
        author: user.login,
        body,
      })),

    pulls: async () => (await api("dev", `${repo}/pulls?state=all&sort=oldest`)).map(pullOf),
    editPull: ({ number }, body) => api("dev", `${repo}/pulls/${number}`, { body }, "PATCH"),
    openPull: ({ branch, title }, by) => openPull(by, { head: branch, title }),
    async openPullFromFork({ title }, pushTo) {
      await api("guest", `${repo}/forks`, {});
      await pushTo(pushUrlOf("guest", `guest/${name}`), "patch");
      return until(() => openPull("guest", { head: "guest:patch", title }));
    },
    review: ({ number }, { verdict, body, comments = [] }, by) =>
      api(by, `${repo}/pulls/${number}/reviews`, {
        event: REVIEWS[verdict],
        body,
        comments: comments.map(({ path, line, body }) => ({ path, new_position: line, body })),
      }),
    setCheck: (commit, { name: context, state, output: description }) =>
      api("dev", `${repo}/statuses/${commit}`, { context, state: STATES[state], description }),
    // It refuses while it looks for conflicts.
    merge: ({ number }) => until(() => api("dev", `${repo}/pulls/${number}/merge`, { Do: "merge" })),
    close: ({ number }) => api("dev", `${repo}/pulls/${number}`, { state: "closed" }, "PATCH"),
    deleteBranch: (branch) => api("dev", `${repo}/branches/${branch}`, undefined, "DELETE"),
  };
}

async function startServer() {
  const folder = mkdtempSync(join(tmpdir(), "acp-gateway-gitea-"));
  const url = `http://127.0.0.1:${await freePort()}`;
  // It refuses to run as root.
  const isRoot = process.getuid() === 0;
  if (isRoot) chownSync(folder, NOBODY, NOBODY);
  const config = join(folder, "app.ini");
  writeFileSync(config, settings(folder, url, isRoot ? "nobody" : userInfo().username));
  if (isRoot) chownSync(config, NOBODY, NOBODY);
  const options = {
    cwd: folder,
    env: { HOME: folder, PATH: process.env.PATH },
    ...(isRoot && { uid: NOBODY, gid: NOBODY }),
  };
  const run = (...args) => promisify(execFile)(program, ["--config", config, ...args], options);
  await run("migrate");
  const users = ["dev", "colleague", "guest", "bot"];
  for (const user of users) {
    const account = ["--username", user, "--email", `${user}@example.com`, "--password", PASSWORD];
    await run("admin", "user", "create", ...account, "--must-change-password=false", "--admin=false");
  }
  const child = spawn(program, ["--config", config, "web"], { ...options, stdio: "ignore" });
  onWorkerEnd(async () => {
    child.kill("SIGKILL");
    await once(child, "exit");
    await removeFolder(folder);
  });

  async function send(authorization, route, json, method = json ? "POST" : "GET") {
    const headers = { authorization, "content-type": "application/json" };
    const response = await fetch(`${url}/api/v1${route}`, { method, headers, body: JSON.stringify(json) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${route}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }
  const tokenFor = async (user, scopes) =>
    (
      await send(`Basic ${btoa(`${user}:${PASSWORD}`)}`, `/users/${user}/tokens`, {
        name: `${Math.random()}`,
        scopes,
      })
    ).sha1;
  const tokens = {};
  // The bot's are the scopes that docs/forges.md gives.
  for (const user of users)
    tokens[user] = await until(() =>
      tokenFor(user, user === "bot" ? ["read:user", "write:repository", "write:issue"] : ["all"]),
    );
  return {
    url,
    folder,
    tokens,
    tokenFor,
    api: (user, ...request) => send(`token ${tokens[user]}`, ...request),
  };
}

function settings(folder, url, user) {
  return `RUN_USER = ${user}
WORK_PATH = ${folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = ${new URL(url).port}
ROOT_URL = ${url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[repository]
ROOT = ${folder}/repositories
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[queue]
TYPE = channel
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
`;
}
