import { randomUUID } from "node:crypto";
import { gitServer } from "../servers/git-server.ts";
import { PROJECT, shapesOf, stateOf } from "./gitlab-shapes.ts";
import { typed } from "./gitlab-types.ts";
import { idOf, Model, peopleOf, ROLES } from "./model.ts";
import { pageOf, routeOf, sorted, stubServer } from "./stub-server.ts";

const RULES = {
  pullRefs: "refs/merge-requests",
  numbersApart: true,
  // GitLab's issues and merge requests include its ThrottledTouch.
  touchInterval: 60_000,
  closing:
    /\b((clos|resolv)(e[sd]?|ing)|fix(e[sd]|ing)?|implement(s|ed|ing)?):? +(issues? +)?(#\d+,? *(and +)?)+/gi,
};
const ACCESS_LEVELS = { admin: 50, write: 30, read: 20 };
const KINDS = { issues: "issue", merge_requests: "pull" };
const VERDICTS = { changes: "requested changes", approve: "approved this merge request" };
const QUICK_ACTIONS = {
  close: (model, subject, by) => model.close(subject, by),
  merge: (model, subject, by) => subject.kind === "pull" && model.merge(subject, by),
  label: (model, subject, by, name) => model.addLabel(subject, name.replaceAll(/[~"]/g, ""), by),
};
/** A fenced block of code, in which nothing counts, or a line with a quick action. */
const QUICK_ACTION = /^```[\s\S]*?^```$|^\/(close|merge|label)(?: (.*))?$\n?/gim;

/**
 * A new, empty project on a stub of GitLab. See forge.ts for what it gives. It also takes
 * `openIssue({confidential: true})` and `comment(subject, body, by, {internal: true})`. A check is a job, or with
 * `external: true` another service's status.
 */
export async function gitlabProject() {
  const remote = await gitServer();
  const model = new Model(remote, RULES);
  const tokens = new Map();

  function newToken(...scopes) {
    const token = `glpat-${randomUUID()}`;
    tokens.set(token, scopes);
    return token;
  }

  function answer({ method, url, headers, body }) {
    const { route, params } = routeOf(ROUTES, method, /^\/api\/v4(.*)/.exec(url.pathname)?.[1]);
    const scopes = tokens.get(headers["private-token"] ?? headers.authorization?.replace(/^Bearer /, ""));
    if (!scopes) return error(401, "401 Unauthorized");
    if (method !== "GET" && !scopes.includes("api"))
      return { status: 403, json: { error: "insufficient_scope", scope: "api" } };
    if (params.id && ![PROJECT.path, String(PROJECT.id)].includes(params.id))
      return error(404, "404 Project Not Found");
    const subject = model.find({ kind: KINDS[url.pathname.split("/")[5]], number: params.iid });
    if (params.iid && !subject) return error(404, "404 Not found");
    const query = Object.fromEntries(url.searchParams);
    return ROUTES[route]({
      ...params,
      url,
      query,
      body,
      scopes,
      model,
      subject,
      shapes: shapesOf(model, url.origin),
    });
  }

  const path = `/${PROJECT.path}.git`;
  const origin = await stubServer({
    ...{ remote, model, answer },
    gitPaths: { [path]: "app" },
    isToken: (text) => tokens.has(text),
  });
  return {
    ...{ type: "gitlab", origin, path, token: newToken("api") },
    ...peopleOf(model, remote, {
      weakToken: () => ({ token: newToken("read_api", "write_repository"), lacks: "api" }),
      editIssue(subject, body, by) {
        model.update(model.find(subject), { body });
        model.comment(model.find(subject), { body: "changed the description", system: true }, by);
      },
      comment: (subject, body, by, options) =>
        addNote(model, model.find(subject), { body, ...options }, by)?.id,
      review(subject, { verdict, body, comments = [] }, by) {
        const pull = model.find(subject);
        for (const each of comments) addNote(model, pull, { ...each, commit: pull.head }, by);
        if (body) addNote(model, pull, { body }, by);
        if (VERDICTS[verdict]) model.comment(pull, { body: VERDICTS[verdict], system: true }, by);
      },
    }),
  };
}

/** Issues and merge requests have these alike. */
const routesBelow = (path) => ({
  [`GET ${path}/notes`]: ({ url, query, subject, shapes }) =>
    pageOf(url, ordered(subject.comments, query), (note) => shapes.note(subject, note)),
  [`POST ${path}/notes`]({ model, subject, body: { body }, shapes }) {
    if (!body?.trim()) return error(400, "400 Bad request - Note can't be blank");
    const note = addNote(model, subject, { body }, "bot");
    return note ? { status: 201, json: shapes.note(subject, note) } : ONLY_ACTIONS;
  },
  [`PUT ${path}/notes/{note_id}`]({ model, subject, note_id, body: { body }, shapes }) {
    const note = subject.comments.find(({ id }) => id === Number(note_id));
    if (!body?.trim()) return { status: 400, json: { error: "body is empty" } };
    if (!note) return error(404, "404 Not found");
    if (note.author !== "bot" || note.system) return error(403, "403 Forbidden");
    const rest = runQuickActions(model, subject, body, "bot");
    if (rest) model.editComment(subject, note, rest);
    else subject.comments = subject.comments.filter((each) => each !== note);
    return rest ? { json: shapes.note(subject, note) } : ONLY_ACTIONS;
  },
  [`GET ${path}/resource_label_events`]({ url, subject, shapes }) {
    const events = subject.events.filter(({ label }) => label);
    return pageOf(url, events, (event) => shapes.labelEvent(subject, event));
  },
});

const ONLY_ACTIONS = { status: 202, json: { commands_changes: {}, summary: [] } };

const ROUTES = {
  "GET /user": ({ shapes }) => ({ json: shapes.user("bot") }),
  "GET /personal_access_tokens/self": ({ scopes }) => ({
    json: typed("PersonalAccessTokenSchema", {
      id: 1,
      name: "gateway",
      scopes,
      user_id: idOf("bot"),
      active: true,
    }),
  }),
  "GET /projects/{id}/members/all/{user_id}"({ user_id, shapes }) {
    const name = Object.keys(ROLES).find((each) => idOf(each) === Number(user_id));
    const access_level = ACCESS_LEVELS[ROLES[name]];
    if (!access_level) return error(404, "404 Not found");
    return { json: typed("MemberSchema", { ...shapes.user(name), access_level, expires_at: null }) };
  },

  "GET /projects/{id}/issues": ({ model, url, query, shapes }) =>
    pageOf(url, listed(model, "issue", query), shapes.issue),
  "GET /projects/{id}/issues/{iid}": ({ subject, shapes }) => ({ json: shapes.issue(subject) }),
  ...routesBelow("/projects/{id}/issues/{iid}"),

  "GET /projects/{id}/merge_requests": ({ model, url, query, shapes }) =>
    pageOf(url, listed(model, "pull", query), shapes.listedMergeRequest),
  "POST /projects/{id}/merge_requests"({ model, body, shapes }) {
    const { source_branch: branch, target_branch: base, title, description } = body;
    const missing = ["title", "source_branch", "target_branch"].find((name) => !body[name]);
    if (missing) return { status: 400, json: { error: `${missing} is missing` } };
    const absent = ["source_branch", "target_branch"].find(
      (name) => !model.commitOf(`refs/heads/${body[name]}`),
    );
    if (absent) return error(400, { [absent]: ["does not exist"] });
    if (title.length > 255) return error(400, { title: ["is too long"] });
    const other = model.openPullFrom(branch, base);
    if (other)
      return error(409, [
        `Another open merge request already exists for this source branch: !${other.number}`,
      ]);
    const pull = model.openPull({ branch, base, ...titled(title) }, "bot");
    describe(model, pull, description);
    return { status: 201, json: shapes.mergeRequest(pull) };
  },
  "GET /projects/{id}/merge_requests/{iid}": ({ subject, shapes }) => ({
    json: shapes.mergeRequest(subject),
  }),
  "PUT /projects/{id}/merge_requests/{iid}"({ model, subject, body: { title, description }, shapes }) {
    if (title?.length > 255) return error(400, { title: ["is too long"] });
    if (title) model.update(subject, titled(title));
    describe(model, subject, description);
    return { json: shapes.mergeRequest(subject) };
  },
  ...routesBelow("/projects/{id}/merge_requests/{iid}"),

  "GET /projects/{id}/repository/commits/{sha}"({ model, sha }) {
    const id = model.commitOf(sha);
    return id ? { json: { id } } : { status: 404, json: { message: "404 Commit Not Found" } };
  },
  "GET /projects/{id}/repository/commits/{sha}/statuses"({ model, sha, url, shapes }) {
    if (!model.commitOf(sha)) return error(404, "404 Commit Not Found");
    // GitLab compares the text with its pipelines' commits, so a branch's name gives an empty list.
    const found = model.checks.filter(({ commit }) => commit === sha);
    return pageOf(url, found, shapes.status);
  },
  "GET /projects/{id}/jobs/{job_id}/trace"({ model, job_id }) {
    const job = model.checks.find(({ id, external }) => id === Number(job_id) && !external);
    return job ? { text: job.output ?? "" } : error(404, "404 Not found");
  },
};

function listed(model, kind, query) {
  const { state = "all", updated_after, confidential, source_branch } = query;
  const found = model.subjects.filter(
    (each) =>
      each.kind === kind &&
      ["all", stateOf(each)].includes(state) &&
      (!updated_after || each.updatedAt >= Date.parse(updated_after)) &&
      (!confidential || confidential === String(!!each.confidential)) &&
      (!source_branch || source_branch === each.branch),
  );
  return ordered(found, query);
}

function ordered(items, { order_by, sort }) {
  return sorted(items, order_by === "updated_at" ? "updatedAt" : "createdAt", sort);
}

function titled(text) {
  const [, mark, title] = /^((?:(?:draft:|\[draft\]|\(draft\))\s*)*)(.*)/is.exec(text.trim());
  return { mark, title, draft: mark !== "" };
}

function describe(model, pull, description) {
  model.update(pull, { body: description && runQuickActions(model, pull, description, "bot") });
}

/** Undefined if it had nothing but quick actions. */
function addNote(model, subject, note, by) {
  const body = runQuickActions(model, subject, note.body, by);
  return body ? model.comment(subject, { ...note, body }, by) : undefined;
}

/** Gives the text that GitLab keeps, which lacks those lines, carriage returns, and white space at its end. */
function runQuickActions(model, subject, text, by) {
  const run = (whole, action, argument = "") => {
    if (!action) return whole;
    if (ROLES[by] !== "read") QUICK_ACTIONS[action.toLowerCase()](model, subject, by, argument);
    return "";
  };
  return text.replaceAll("\r", "").replace(QUICK_ACTION, run).trimEnd();
}

function error(status, message) {
  return { status, json: { message } };
}
