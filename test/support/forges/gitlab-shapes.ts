import { typed } from "./gitlab-types.ts";
import { idOf } from "./model.ts";

export const PROJECT = { id: 7, path: "team/sub/app" };
const TYPES = { issue: "Issue", pull: "MergeRequest" };
const STATUSES = { pending: "running", failed: "failed", passed: "success" };

const timeOf = (time) => (time ? new Date(time).toISOString() : null);
export const stateOf = ({ state }) => (state === "open" ? "opened" : state);

/** The model's objects as GitLab gives them. What stands outside `typed` is in GitLab, but not in its client's types. */
export function shapesOf(model, origin) {
  const user = (username) =>
    typed("SimpleUserSchema", {
      ...{ id: idOf(username), username, name: username, state: "active" },
      ...{ avatar_url: null, web_url: `${origin}/${username}` },
    });
  const stamp = ({ id, author, createdAt, updatedAt }) => ({
    ...{ id, author: user(author), project_id: PROJECT.id },
    ...{ created_at: timeOf(createdAt), updated_at: timeOf(updatedAt) },
  });
  const common = (subject, folder) => ({
    ...{ ...stamp(subject), iid: subject.number, state: stateOf(subject), labels: subject.labels.toSorted() },
    ...{ title: (subject.mark ?? "") + subject.title, description: subject.body ?? null },
    web_url: `${origin}/${PROJECT.path}/-/${folder}/${subject.number}`,
    user_notes_count: subject.comments.filter(({ system }) => !system).length,
    closed_at: subject.state === "closed" ? timeOf(subject.closedAt) : null,
  });
  const mergeRequest = (pull, isMergeable, unknown) =>
    typed("MergeRequestSchema", {
      ...{ ...common(pull, "merge_requests"), draft: pull.draft, sha: pull.head },
      ...{ source_branch: pull.branch, source_project_id: pull.fork ? PROJECT.id + 1 : PROJECT.id },
      ...{ target_branch: pull.base, target_project_id: PROJECT.id },
      merged_at: pull.state === "merged" ? timeOf(pull.closedAt) : null,
      merge_status: { true: "can_be_merged", false: "cannot_be_merged" }[isMergeable] ?? unknown,
      has_conflicts: isMergeable === false,
    });
  const position = (pull, { path, line, commit }) => ({
    ...{ base_sha: model.git("merge-base", pull.base, commit), start_sha: model.commitOf(pull.base) },
    ...{ head_sha: commit, position_type: "text", old_path: path, new_path: path },
    ...{ old_line: null, new_line: line, line_range: null },
  });

  return {
    user,
    issue: (issue) =>
      typed("IssueSchema", { ...common(issue, "issues"), type: "ISSUE", confidential: !!issue.confidential }),
    /** Unlike a list, it starts the search for conflicts. */
    mergeRequest: (pull) => mergeRequest(pull, model.askIfMergeable(pull), "checking"),
    listedMergeRequest: (pull) => mergeRequest(pull, model.isMergeable(pull), "unchecked"),
    note: (subject, note) => ({
      ...typed("NoteSchema", {
        ...{ ...stamp(note), body: note.body, system: !!note.system, resolvable: !!note.path },
        ...{ noteable_id: subject.id, noteable_iid: subject.number, noteable_type: TYPES[subject.kind] },
      }),
      ...{ type: note.path ? "DiffNote" : null, internal: !!note.internal, confidential: !!note.internal },
      ...(note.path && { position: position(subject, note), resolved: false }),
    }),
    labelEvent: (subject, { id, author, createdAt, label }) =>
      typed("LabelEventSchema", {
        ...{ id, user: user(author), created_at: timeOf(createdAt), action: "add" },
        ...{ resource_type: TYPES[subject.kind], resource_id: subject.id },
        label: typed("LabelSchema", { id, name: label, color: "#000000", description: null }),
      }),
    /** A job has no description, and another service's status has no log. */
    status: ({ id, name, commit, state, author, createdAt, external, output = null }) =>
      typed("CommitStatusSchema", {
        ...{ id, name, sha: commit, status: STATUSES[state], description: external ? output : null },
        ...{ allow_failure: false, target_url: null, author: user(author), created_at: timeOf(createdAt) },
      }),
  };
}
