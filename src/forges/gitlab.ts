import { AccessLevel, Gitlab, type MergeRequestSchema, type NoteSchema } from "@gitbeaker/core";
import { createRequesterFn, type RequestOptions } from "@gitbeaker/requester-utils";
import {
  type Check,
  type Forge,
  type ForgeEvent,
  NOBODY,
  type Person,
  type PullRequest,
  type PullRequestText,
  type Subject,
  type SubjectRef,
} from "./forge.ts";
import type { ForgeAccess } from "./forges.ts";
import { ifGone } from "./http.ts";

const PAGE = { perPage: 100 };
/** GitLab takes a merge request for a draft by its title. */
const DRAFT_MARK = /^(draft:|\[draft\]|\(draft\))\s*/i;
const PASSED = ["success", "skipped", "canceled", "manual"];

type User = { id: number; username: string } | null;
type Issuable = Pick<
  MergeRequestSchema,
  "iid" | "web_url" | "title" | "description" | "labels" | "created_at" | "updated_at"
> & {
  author: User;
};
type Lines = { new_line: number | null; old_line: number | null };
type Note = NoteSchema & {
  internal?: boolean;
  position?: (Lines & { new_path: string; line_range?: { start: Lines } | null }) | null;
};

/** GitLab. Confidential issues and internal notes are left out, since a pull request or a reply would publish them. */
export class GitLab implements Forge {
  private readonly api: Gitlab;
  private readonly project: string;

  constructor(private readonly access: ForgeAccess) {
    const { apiUrl, token, project } = access;
    this.project = project;
    // The transport of @gitbeaker/rest ignores Retry-After, and repeats a POST after a 502.
    const requesterFn = createRequesterFn(
      async (_resource, request) => request,
      (endpoint, request = {}) => this.send(endpoint, request),
    );
    this.api = new Gitlab({ host: apiUrl.replace(/\/api\/v4$/, ""), oauthToken: token, requesterFn });
  }

  async account() {
    const { username } = await this.api.Users.showCurrentUser();
    return { login: username, handle: username };
  }

  async gitToken() {
    return this.access.token;
  }

  async missingPermissions() {
    const { scopes } = await this.api.PersonalAccessTokens.show();
    if (!scopes?.includes("api")) return ["The token lacks the scope api."];
    const mayWrite = await this.mayWrite(personOf(await this.api.Users.showCurrentUser()));
    return mayWrite ? [] : ["The token's account may not write. Give it the role Developer in the project."];
  }

  async mayWrite({ id }: Person) {
    const member = await this.api.ProjectMembers.show(this.project, id, { includeInherited: true }).catch(
      ifGone,
    );
    return member !== undefined && member.access_level >= AccessLevel.DEVELOPER;
  }

  async changedSince(time: number) {
    const updatedAfter = new Date(time).toISOString();
    const query = { ...PAGE, projectId: this.project, updatedAfter, orderBy: "updated_at" } as const;
    const issues = await this.api.Issues.all({ ...query, confidential: false });
    const pulls = await this.api.MergeRequests.all(query);
    return [
      ...issues.map((each) => subjectOf("issue", each)),
      ...pulls.map((each) => subjectOf("pull", each)),
    ];
  }

  async subject({ kind, number }: SubjectRef) {
    const { api, project: projectId } = this;
    const shown =
      kind === "pull" ? api.MergeRequests.show(projectId, number) : api.Issues.show(number, { projectId });
    const found = await shown.catch(ifGone);
    return found && !found.confidential ? subjectOf(kind, found) : undefined;
  }

  async eventsOn(ref: SubjectRef): Promise<ForgeEvent[]> {
    const { IssueLabelEvents, MergeRequestLabelEvents } = this.api;
    const notes: Note[] = await this.notesOf(ref).all(this.project, ref.number, { ...PAGE, sort: "asc" });
    const labels = await (ref.kind === "pull" ? MergeRequestLabelEvents : IssueLabelEvents).all(
      this.project,
      ref.number,
      PAGE,
    );
    return [
      ...notes.map(eventOf),
      ...labels.map(({ id, user, created_at, action, label }): ForgeEvent => {
        const stamp = { id, author: personOf(user), createdAt: Date.parse(created_at) };
        return action === "add" && label
          ? { ...stamp, type: "label", label: label.name }
          : { ...stamp, type: "other" };
      }),
    ];
  }

  async addComment(ref: SubjectRef, body: string) {
    return (await this.notesOf(ref).create(this.project, ref.number, body)).id;
  }

  async editComment(ref: SubjectRef, id: number, body: string) {
    await this.notesOf(ref).edit(this.project, ref.number, id, { body });
  }

  async pullRequest(number: number) {
    return pullRequestOf(await this.api.MergeRequests.show(this.project, number));
  }

  async pullRequestFrom(sourceBranch: string) {
    const open = await this.api.MergeRequests.all({ projectId: this.project, state: "opened", sourceBranch });
    return open.map(pullRequestOf).find((pull) => !pull.isFromFork);
  }

  async openPullRequest(branch: string, base: string, text: PullRequestText) {
    const { title, description } = marked(text);
    return pullRequestOf(
      await this.api.MergeRequests.create(this.project, branch, base, title, { description }),
    );
  }

  async editPullRequest({ number }: PullRequest, text: PullRequestText) {
    await this.api.MergeRequests.edit(this.project, number, marked(text));
  }

  async checksOn(ref: string): Promise<Check[]> {
    const { api, project } = this;
    const { id: commit } = await api.Commits.show(project, ref);
    const statuses = await api.Commits.allStatuses(project, commit, PAGE as object);
    // A commit can have had several pipelines.
    const latest = new Map(statuses.sort((a, b) => a.id - b.id).map((each) => [each.name, each]));
    return [...latest.values()].map(({ id, name, status, description, allow_failure }) => ({
      name,
      state: allow_failure || PASSED.includes(status) ? "passed" : status === "failed" ? "failed" : "pending",
      summary: description ?? "",
      log: () => api.Jobs.showLog(project, id),
    }));
  }

  private notesOf({ kind }: SubjectRef): Gitlab["IssueNotes"] | Gitlab["MergeRequestNotes"] {
    return kind === "pull" ? this.api.MergeRequestNotes : this.api.IssueNotes;
  }

  private async send(
    endpoint: string,
    { prefixUrl = "", searchParams, method, headers, body }: RequestOptions,
  ) {
    const url = `${prefixUrl.replace(/\/?$/, "/")}${endpoint}${searchParams ? `?${searchParams}` : ""}`;
    const response = await this.access.http.fetch(url, { method, headers, body });
    const isLog = response.headers.get("content-type")?.startsWith("text/plain");
    const answer = await (isLog ? response.text() : response.json());
    return { body: answer, status: response.status, headers: Object.fromEntries(response.headers) };
  }
}

function subjectOf(kind: Subject["kind"], issue: Issuable): Subject {
  return {
    kind,
    number: issue.iid,
    url: issue.web_url,
    title: issue.title,
    body: issue.description ?? "",
    author: personOf(issue.author),
    labels: issue.labels.map((label) => (typeof label === "string" ? label : label.name)),
    createdAt: Date.parse(issue.created_at),
    updatedAt: Date.parse(issue.updated_at),
  };
}

function pullRequestOf(pull: MergeRequestSchema): PullRequest {
  const { number, url, title, body, author } = subjectOf("pull", pull);
  return {
    ...{ number, url, body, author },
    title: title.replace(DRAFT_MARK, ""),
    draft: DRAFT_MARK.test(title),
    // It is `locked` for a moment, while it is being merged.
    state: pull.state === "merged" || pull.state === "closed" ? pull.state : "open",
    base: pull.target_branch,
    branch: pull.source_branch,
    head: pull.sha,
    isFromFork: pull.source_project_id !== pull.target_project_id,
    // A push to the target leaves the status unchecked.
    mayConflict: pull.has_conflicts || pull.merge_status !== "can_be_merged",
  };
}

/** GitLab has no reviews: only notes on lines, and a note of its own when someone asks for changes. */
function eventOf({ id, author, body, system, internal, position, created_at, updated_at }: Note): ForgeEvent {
  const stamp = {
    id,
    author: personOf(author),
    createdAt: Date.parse(created_at),
    editedAt: Date.parse(updated_at),
  };
  if (system && body === "requested changes")
    return { ...stamp, type: "review", body: "", wantsChanges: true };
  if (system || internal) return { ...stamp, type: "other" };
  if (!position) return { ...stamp, type: "comment", body };
  const lineOf = (lines?: Lines) => lines?.new_line ?? lines?.old_line ?? undefined;
  const place = {
    path: position.new_path,
    line: lineOf(position),
    firstLine: lineOf(position.line_range?.start),
    isRemoved: position.new_line === null && position.old_line !== null,
  };
  return { ...stamp, type: "line comment", body, place, wantsChanges: true };
}

function marked({ title, body, draft }: PullRequestText) {
  return { title: draft ? `Draft: ${title}` : title, description: body };
}

function personOf(user: User): Person {
  return user ? { id: user.id, login: user.username } : NOBODY;
}
