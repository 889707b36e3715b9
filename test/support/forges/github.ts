import { generateKeyPair, randomUUID, verify } from "node:crypto";
import { promisify } from "node:util";
import { gitServer } from "../servers/git-server.ts";
import { checkRequest, checkResponse, exampleOf, published } from "./github-schema.ts";
import { REPO, shapesOf, timeOf } from "./github-shapes.ts";
import { Model, peopleOf, ROLES } from "./model.ts";
import { pageOf, routeOf, sorted, stubServer } from "./stub-server.ts";

const RULES = { pullRefs: "refs/pull", closing: /\b(close[sd]?|fix(e[sd])?|resolve[sd]?):? +#\d+/gi };
const APP_ID = 4321;
const INSTALLATION_ID = 77;
const HOUR = 3_600_000;
const ACCESS_TOKENS = "POST /app/installations/{installation_id}/access_tokens";
const FOR_THE_APP = ["GET /app", `GET ${REPO}/installation`, ACCESS_TOKENS];
/** The permissions that a token of this stub can lack. */
const NEEDS = {
  [`POST ${REPO}/issues`]: "Issues: write",
  [`GET ${REPO}/commits/{ref}/check-runs`]: "Checks: read",
};

let appKeys;

/**
 * A new, empty repository on a stub of GitHub. See forge.ts for what it gives. A request or an answer that breaks
 * GitHub's published schema fails the test.
 *
 *   app: true           gives `app` in place of `token`
 *   fineGrained: true   the token is of that kind, which cannot be given the permission to read check runs
 *   quiet: N            also serves the empty repositories /team/quiet-1.git and so on
 *
 * `counted()` gives how many requests have counted against the hourly limit. A check is a job of GitHub Actions, or
 * with `external: true` a commit status.
 */
export async function githubProject({ app = false, fineGrained = false, quiet = 0 } = {}) {
  const remote = await gitServer();
  const model = new Model(remote, RULES);
  const empty = quiet > 0 && new Model(remote.addRepository("quiet", {}), RULES);
  const quietNames = Array.from({ length: quiet }, (_, index) => `quiet-${index + 1}`);
  if (app) appKeys ??= promisify(generateKeyPair)("rsa", { modulusLength: 2048 });
  const keys = app && (await appKeys);
  const tokens = new Map();
  let counted = 0;

  function newToken(prefix, user, lacks) {
    const token = `${prefix}_${randomUUID().replaceAll("-", "")}`;
    tokens.set(token, { user, lacks });
    return token;
  }
  const secretOf = ({ headers }) => headers.authorization?.replace(/^(token|bearer) /i, "") ?? "";

  function answer(request) {
    const { method, url, body } = request;
    const [, job] = /^\/logs\/(\d+)$/.exec(url.pathname) ?? [];
    if (job) return { text: model.checks.find(({ id }) => id === Number(job))?.output ?? "" };
    const caller = tokens.get(secretOf(request));
    if (method === "POST" && url.pathname === "/api/graphql")
      return caller ? mutate(model, body) : error(401, "Bad credentials");

    const { route, params } = routeOf(ROUTES, method, /^\/api\/v3(.*)/.exec(url.pathname)?.[1]);
    const query = Object.fromEntries(url.searchParams);
    // An empty POST is how the gateway asks whether it has a permission.
    const isProbe = method === "POST" && route !== ACCESS_TOKENS && JSON.stringify(body) === "{}";
    if (!isProbe) checkRequest(route, { query, body });
    const reply = refusal() ?? ROUTES[route](contextOf());
    checkResponse(route, reply);
    return reply;

    function refusal() {
      const { owner = "team", repo = "app" } = params;
      const isKnown = FOR_THE_APP.includes(route)
        ? keys && isAppsJwt(secretOf(request), keys.publicKey)
        : caller;
      if (!isKnown) return error(401, "Bad credentials");
      if (owner !== "team" || !["app", ...quietNames].includes(repo)) return notFound();
      if (caller?.lacks && caller.lacks === NEEDS[route])
        return error(403, "Resource not accessible by personal access token");
      if (isProbe) return error(422, "Invalid request.");
      const { issue_number, pull_number } = params;
      if ((issue_number ?? pull_number) && !contextOf().subject) return notFound();
    }

    function contextOf() {
      const { repo = "app", issue_number, pull_number } = params;
      const own = repo === "app" ? model : empty;
      const subject = own.find({ kind: pull_number && "pull", number: issue_number ?? pull_number });
      const shapes = shapesOf(own, url.origin, repo);
      return { ...params, ...caller, url, query, body, model: own, subject, shapes, newToken };
    }
  }

  const origin = await stubServer({
    ...{ remote, model, answer },
    gitPaths: Object.fromEntries([
      ["/team/app.git", "app"],
      ...quietNames.map((name) => [`/team/${name}.git`, "quiet"]),
    ]),
    isToken: (text) => tokens.has(text),
    onAnswer(request, status) {
      const isRest = request.url.pathname.startsWith("/api/v3/");
      if (isRest && status !== 304 && tokens.has(secretOf(request))) counted++;
    },
  });
  return {
    ...{ type: "github", origin, path: "/team/app.git" },
    ...(app
      ? { app: { id: String(APP_ID), privateKey: keys.privateKey.export({ type: "pkcs1", format: "pem" }) } }
      : { token: fineGrained ? newToken("github_pat", "bot", "Checks: read") : newToken("ghp", "bot") }),
    counted: () => counted,
    ...peopleOf(model, remote, {
      weakToken: () => ({ token: newToken("github_pat", "bot", "Issues: write"), lacks: "Issues: write" }),
      review(subject, { comments = [], ...fields }, by) {
        const pull = model.find(subject);
        const { id: review, commit } = model.add(pull, "reviews", { ...fields, commit: pull.head }, by);
        for (const each of comments)
          model.comment(pull, { ...each, review, commit, hunk: hunkOf(model, pull, each) }, by);
      },
    }),
  };
}

/** Every published example of these webhook events, as `{name, payload}`. */
export function exampleEvents(names) {
  const events = published("webhooks-examples/api.github.com/index.json");
  return names.flatMap((name) =>
    events.find((each) => each.name === name).examples.map((payload) => ({ name, payload })),
  );
}

const onlyProbed = () => {
  throw new Error("The stub takes only an empty POST here.");
};

const ROUTES = {
  "GET /user": ({ user, shapes }) =>
    user === "bot[bot]"
      ? error(403, "Resource not accessible by integration")
      : { json: { ...exampleOf("GET /user"), ...shapes.user(user) } },
  "GET /app": () => ({ json: { ...exampleOf("GET /app"), id: APP_ID, slug: "bot" } }),
  [`GET ${REPO}/installation`]() {
    // The schema wants an account that is a user and an enterprise at once, which even its own example is not.
    const own = { id: INSTALLATION_ID, app_id: APP_ID, app_slug: "bot", account: null };
    return { json: { ...exampleOf(`GET ${REPO}/installation`), ...own } };
  },
  [ACCESS_TOKENS]({ installation_id, newToken }) {
    if (Number(installation_id) !== INSTALLATION_ID) return notFound();
    const { permissions } = exampleOf(ACCESS_TOKENS);
    const json = { token: newToken("ghs", "bot[bot]"), expires_at: timeOf(Date.now() + HOUR), permissions };
    return { status: 201, json };
  },
  [`GET ${REPO}`]({ user, shapes }) {
    const isPerson = user !== "bot[bot]";
    return { json: shapes.repository({ admin: false, push: isPerson, pull: isPerson }) };
  },
  [`GET ${REPO}/collaborators/{username}/permission`]({ username, shapes }) {
    const permission = ROLES[username];
    if (!permission) return error(404, `${username} is not a user`);
    return {
      json: { permission, role_name: permission, user: { ...shapes.user(username), role_name: permission } },
    };
  },
  [`POST ${REPO}/git/refs`]: onlyProbed,
  [`POST ${REPO}/issues`]: onlyProbed,

  [`GET ${REPO}/issues`]({ model, url, query, shapes }) {
    const { since, sort, direction } = query;
    const isRecent = ({ updatedAt }) => !since || Date.parse(timeOf(updatedAt)) >= Date.parse(since);
    const found = model.subjects.filter(hasState(query)).filter(isRecent);
    return pageOf(
      url,
      sorted(found, sort === "updated" ? "updatedAt" : "createdAt", direction),
      shapes.issue,
    );
  },
  [`GET ${REPO}/issues/{issue_number}`]: ({ subject, shapes }) => ({ json: shapes.issue(subject) }),
  [`GET ${REPO}/issues/{issue_number}/events`]: ({ url, subject, shapes }) =>
    pageOf(url, subject.events, shapes.event),
  [`GET ${REPO}/issues/{issue_number}/comments`]: ({ url, subject, shapes }) =>
    pageOf(url, subject.comments.filter(isOnNoLine), shapes.comment),
  [`POST ${REPO}/issues/{issue_number}/comments`]: ({ model, subject, body, user, shapes }) =>
    badComment(body) ?? { status: 201, json: shapes.comment(model.comment(subject, body, user)) },
  [`PATCH ${REPO}/issues/comments/{comment_id}`]({ model, comment_id, body, shapes }) {
    const isIt = (each) => each.id === Number(comment_id) && isOnNoLine(each);
    const subject = model.subjects.find(({ comments }) => comments.some(isIt));
    const refusal = subject ? badComment(body) : notFound();
    if (refusal) return refusal;
    model.editComment(subject, subject.comments.find(isIt), body.body);
    return { json: shapes.comment(subject.comments.find(isIt)) };
  },

  [`GET ${REPO}/pulls`]({ model, url, query, shapes }) {
    // A `head` with no owner is ignored.
    const isFromHead = ({ fork, branch }) =>
      !query.head?.includes(":") || query.head === `${fork ? "guest" : "team"}:${branch}`;
    const found = model.pulls.filter(hasState(query)).filter(isFromHead);
    return pageOf(url, sorted(found, "createdAt", query.direction), shapes.listedPull);
  },
  [`POST ${REPO}/pulls`]({ model, body: { head, base, ...text }, user, shapes }) {
    const branch = head.replace(/^team:/, "");
    if (!model.commitOf(`refs/heads/${branch}`)) return invalid({ field: "head", code: "invalid" });
    if (!model.commitOf(`refs/heads/${base}`)) return invalid({ field: "base", code: "invalid" });
    if (!text.title) return invalid({ field: "title", code: "missing_field" });
    if (model.openPullFrom(branch, base))
      return invalid({ message: `A pull request already exists for team:${branch}.` });
    if (!model.git("rev-list", `${base}..${branch}`))
      return invalid({ message: `No commits between ${base} and ${branch}` });
    return (
      tooLong(text) ?? { status: 201, json: shapes.pull(model.openPull({ ...text, branch, base }, user)) }
    );
  },
  [`GET ${REPO}/pulls/{pull_number}`]: ({ subject, shapes }) => ({ json: shapes.pull(subject) }),
  [`PATCH ${REPO}/pulls/{pull_number}`]({ model, subject, body: { title, body }, shapes }) {
    const refusal = tooLong({ title, body });
    if (refusal) return refusal;
    model.update(subject, { title, body });
    return { json: shapes.pull(subject) };
  },
  [`GET ${REPO}/pulls/{pull_number}/reviews`]: ({ url, subject, shapes }) =>
    pageOf(url, subject.reviews, shapes.review),
  [`GET ${REPO}/pulls/{pull_number}/comments`]({ url, subject, shapes }) {
    const onLines = subject.comments.filter(({ path }) => path);
    return pageOf(url, onLines, shapes.lineComment);
  },

  [`GET ${REPO}/commits/{ref}/status`]({ model, ref, url, shapes }) {
    const sha = model.commitOf(ref);
    if (!sha) return notFound();
    const found = model.checks.filter(({ commit, external }) => commit === sha && external);
    const states = found.map((each) => shapes.status(each).state);
    const state = ["failure", "pending", "success"].find((each) => states.includes(each)) ?? "pending";
    const combined = {
      ...exampleOf(`GET ${REPO}/commits/{ref}/status`),
      sha,
      state,
      total_count: found.length,
    };
    return pageOf(url, found, shapes.status, (statuses) => ({ ...combined, statuses }));
  },
  [`GET ${REPO}/commits/{ref}/check-runs`]({ model, ref, url, shapes }) {
    const sha = model.commitOf(ref);
    if (!sha) return error(422, `No commit found for SHA: ${ref}`);
    const found = model.checks.filter(({ commit, external }) => commit === sha && !external).reverse();
    return pageOf(url, found, shapes.checkRun, (check_runs) => ({ total_count: found.length, check_runs }));
  },
  // Each job is a workflow of its own.
  [`GET ${REPO}/actions/runs`]({ model, query, url }) {
    const found = model.checks.filter(({ commit, external }) => commit === query.head_sha && !external);
    const [example] = exampleOf(`GET ${REPO}/actions/runs`).workflow_runs;
    const runOf = ({ id, commit }) => ({ ...example, id, head_sha: commit });
    return pageOf(url, found, runOf, (workflow_runs) => ({ total_count: found.length, workflow_runs }));
  },
  [`GET ${REPO}/actions/runs/{run_id}/jobs`]({ model, run_id, shapes }) {
    const { id, name, status, conclusion } = shapes.checkRun(
      model.checks.find((each) => each.id === Number(run_id)),
    );
    const [example] = exampleOf(`GET ${REPO}/actions/runs/{run_id}/jobs`).jobs;
    const job = { ...example, created_at: example.started_at, id, run_id: id, name, status, conclusion };
    return { json: { total_count: 1, jobs: [job] } };
  },
  [`GET ${REPO}/actions/jobs/{job_id}/logs`]: ({ model, job_id, url }) =>
    model.checks.some(({ id, external }) => id === Number(job_id) && !external)
      ? { status: 302, headers: { location: `${url.origin}/logs/${job_id}` } }
      : notFound(),
};

/** The two mutations for drafts. GraphQL reports an error with the status 200. */
function mutate(model, { query, variables }) {
  const call =
    /(convertPullRequestToDraft|markPullRequestReadyForReview)\(input: *\{ *pullRequestId: *\$(\w+)/;
  const [, mutation, variable] = call.exec(query) ?? [];
  if (!mutation) throw new Error("The stub has no such mutation.");
  const pull = model.pulls.find(({ id }) => `node-${id}` === variables[variable]);
  if (!pull)
    return { json: { data: { [mutation]: null }, errors: [{ type: "NOT_FOUND", message: "No such node" }] } };
  model.update(pull, { draft: mutation === "convertPullRequestToDraft" });
  return { json: { data: { [mutation]: { clientMutationId: null } } } };
}

/** It is signed by the App's key, and ends within ten minutes. */
function isAppsJwt(jwt, publicKey) {
  const [header, claims, signature = ""] = jwt.split(".");
  if (!verify("sha256", `${header}.${claims}`, publicKey, Buffer.from(signature, "base64url"))) return false;
  const { iss, iat, exp } = JSON.parse(Buffer.from(claims, "base64url"));
  const now = Date.now() / 1000;
  return Number(iss) === APP_ID && iat <= now && now < exp && exp <= now + 600;
}

/** The file's diff, up to that line of its new side. */
function hunkOf(model, { base, head }, { path, line }) {
  const lines = model.git("diff", "--unified=9999", `${base}...${head}`, "--", path).split("\n");
  const hunk = lines.slice(lines.findIndex((text) => text.startsWith("@@")));
  const newLines = [...hunk.keys()].filter((index) => /^[ +]/.test(hunk[index]));
  return hunk.slice(0, (newLines[line - 1] ?? hunk.length) + 1).join("\n");
}

function hasState({ state = "open" }) {
  return (subject) => state === "all" || (state === "open") === (subject.state === "open");
}

function isOnNoLine({ path }) {
  return !path;
}

function badComment({ body }) {
  return body.trim() ? tooLong({ body }) : invalid({ field: "body", message: "Body cannot be blank" });
}

function tooLong({ title, body }) {
  if (title?.length > 256) return invalid({ field: "title", message: "title is too long" });
  if (body?.length > 65_536) return invalid({ field: "body", message: "body is too long" });
}

function invalid(reason) {
  return error(422, "Validation Failed", { errors: [{ code: "custom", ...reason }] });
}

function notFound() {
  return error(404, "Not Found");
}

function error(status, message, more) {
  const json = {
    message,
    ...more,
    documentation_url: "https://docs.github.com/rest",
    status: String(status),
  };
  return { status, json };
}
