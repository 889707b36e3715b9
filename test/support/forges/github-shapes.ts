import { exampleOf } from "./github-schema.ts";
import { idOf } from "./model.ts";

export const REPO = "/repos/{owner}/{repo}";
const CONCLUSIONS = { pending: null, failed: "failure", passed: "success" };
const REVIEWS = { changes: "CHANGES_REQUESTED", comment: "COMMENTED", approve: "APPROVED" };

/** In whole seconds. */
export const timeOf = (time) => (time ? new Date(time).toISOString().replace(/\.\d+Z/, "Z") : null);

const example = (path) => exampleOf(`GET ${REPO}${path}`);

/** The model's objects as GitHub gives them: its own examples, with what the model knows written over them. */
export function shapesOf(model, origin, name) {
  const user = (login) => ({
    ...example("/issues")[0].user,
    ...{ login, id: idOf(login), type: login.endsWith("[bot]") ? "Bot" : "User" },
  });
  const stamp = ({ id, author, createdAt, updatedAt }) => ({
    ...{ id, node_id: `node-${id}`, user: user(author) },
    ...{ created_at: timeOf(createdAt), updated_at: timeOf(updatedAt) },
  });
  const common = (subject) => ({
    ...stamp(subject),
    ...{ number: subject.number, title: subject.title, body: subject.body || null },
    html_url: `${origin}/team/${name}/${subject.kind === "pull" ? "pull" : "issues"}/${subject.number}`,
    state: subject.state === "open" ? "open" : "closed",
    closed_at: timeOf(subject.closedAt),
    labels: subject.labels.map((name) => ({ ...example("/pulls/{pull_number}").labels[0], name })),
    ...{ assignee: null, assignees: [], milestone: null, locked: false, active_lock_reason: null },
  });
  const mergedAt = ({ state, closedAt }) => (state === "merged" ? timeOf(closedAt) : null);
  const repository = (from, owner = "team") => ({
    ...from,
    ...{ id: owner === "team" ? 1 : 2, name, full_name: `${owner}/${name}`, default_branch: "main" },
    ...{ owner: { ...from.owner, login: owner }, private: true, fork: owner !== "team" },
  });
  const side = (from, owner, ref, sha) => ({
    ...{ ...from, label: `${owner}:${ref}`, ref, sha },
    repo: repository(from.repo, owner),
  });
  const pull = (from, pull) => ({
    ...{ ...from, ...common(pull), draft: pull.draft, merged_at: mergedAt(pull) },
    ...{ requested_reviewers: [], requested_teams: [] },
    head: side(from.head, pull.fork ? "guest" : "team", pull.branch, pull.head),
    base: side(from.base, "team", pull.base, model.commitOf(pull.base)),
  });

  return {
    user,
    repository(permissions) {
      const { parent: _parent, source: _source, template_repository: _template, ...rest } = example("");
      return { ...repository(rest), language: null, permissions };
    },
    issue(subject) {
      const { pull_request, closed_by: _by, state_reason: _reason, ...rest } = example("/issues")[0];
      const asPull = {
        draft: subject.draft,
        pull_request: { ...pull_request, merged_at: mergedAt(subject) },
      };
      const comments = subject.comments.filter(({ path }) => !path).length;
      return { ...rest, ...common(subject), comments, ...(subject.kind === "pull" && asPull) };
    },
    /** A list says nothing of conflicts. */
    listedPull: (subject) => pull(example("/pulls")[0], subject),
    pull(subject) {
      const mergeable = (subject.state === "open" ? model.askIfMergeable(subject) : undefined) ?? null;
      return {
        ...pull(example("/pulls/{pull_number}"), subject),
        ...{ merged: subject.state === "merged", merged_by: null, mergeable, rebaseable: mergeable },
        mergeable_state: { true: "clean", false: "dirty", null: "unknown" }[mergeable],
      };
    },
    comment: (comment) => ({
      ...example("/issues/{issue_number}/comments")[0],
      ...{ ...stamp(comment), body: comment.body },
    }),
    event: ({ id, author, createdAt, event, label }) => ({
      ...{ id, node_id: `node-${id}`, url: example("/issues/{issue_number}/events")[0].url, event },
      ...{ actor: user(author), created_at: timeOf(createdAt) },
      ...{ commit_id: null, commit_url: null, performed_via_github_app: null },
      ...(label && { label: { name: label, color: "000000" } }),
    }),
    review: ({ id, author, createdAt, verdict, body = "", commit }) => ({
      ...example("/pulls/{pull_number}/reviews")[0],
      ...{ id, user: user(author), body, state: REVIEWS[verdict] },
      ...{ commit_id: commit, submitted_at: timeOf(createdAt) },
    }),
    lineComment({ body, path, line, review, commit, hunk, ...comment }) {
      const { in_reply_to_id: _reply, ...rest } = example("/pulls/{pull_number}/comments")[0];
      return {
        ...{ ...rest, ...stamp(comment), body, path, diff_hunk: hunk, pull_request_review_id: review },
        ...{ line, original_line: line, side: "RIGHT", commit_id: commit, original_commit_id: commit },
        ...{ start_line: null, original_start_line: null, start_side: null },
      };
    },
    /** A job of GitHub Actions says nothing in `output`. */
    checkRun({ id, name, commit, state, createdAt }) {
      const [run] = example("/commits/{ref}/check-runs").check_runs;
      return {
        ...{ ...run, id, name, head_sha: commit, app: { ...run.app, slug: "github-actions" } },
        ...{ status: state === "pending" ? "in_progress" : "completed", conclusion: CONCLUSIONS[state] },
        ...{ started_at: timeOf(createdAt), completed_at: state === "pending" ? null : timeOf(createdAt) },
        ...{ output: { ...run.output, title: null, summary: null, text: null }, pull_requests: [] },
      };
    },
    status: ({ id, name, state, output = null }) => ({
      ...example("/commits/{ref}/status").statuses[0],
      ...{ id, context: name, state: CONCLUSIONS[state] ?? "pending", description: output },
    }),
  };
}
