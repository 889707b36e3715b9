import { Refusal } from "../rpc/errors.ts";
import type { Check, Forge, ForgeEvent, Person, PullRequest, PullRequestText, SubjectRef } from "./forge.ts";
import type { ForgeAccess } from "./forges.ts";
import { type IssueShape, type PullShape, pullRequestOf, stampOf, subjectOf } from "./github-shapes.ts";
import { ifGone, ifStatus } from "./http.ts";
import { forbidden } from "./permissions.ts";

const PAGE_SIZE = 50;
/** Gitea takes a pull request for a draft by its title. */
const DRAFT_MARK = /^(wip:|\[wip\])\s*/i;
const CHECK_STATES: Record<string, Check["state"]> = {
  pending: "pending",
  failure: "failed",
  error: "failed",
};

interface Entry {
  id: number;
  user: Person | null;
  body: string;
  created_at: string;
  updated_at: string;
}
type TimelineEntry = Entry & { type: string; label: { name: string } | null };
type Review = Entry & { state: string; dismissed: boolean; submitted_at: string; comments_count: number };
type LineComment = Entry & { path: string; position: number; original_position: number; diff_hunk: string };
type Status = { context: string; status: string; description: string; target_url: string };
type Team = { name: string; permission: string; units_map: Record<string, string> | null };

/** Gitea, and Forgejo. */
export class Gitea implements Forge {
  private readonly repo: string;

  constructor(private readonly access: ForgeAccess) {
    this.repo = `/repos/${access.project}`;
  }

  async account() {
    const { login } = await this.call<Person>("/user");
    return { login, handle: login };
  }

  async gitToken() {
    return this.access.token;
  }

  async missingPermissions() {
    const { repo } = this;
    type Repository = { permissions: { admin: boolean; push: boolean } };
    // First, since Gitea forbids a reader's probe too. A token that lacks the scope cannot ask.
    const { permissions } = (await this.call<Repository>(repo).catch(ifStatus(403))) ?? {};
    if (permissions?.push === false)
      return ["The token's account may not write. Make it a collaborator with Write access."];
    const scopes = await forbidden([
      ["read:user", () => this.call("/user")],
      ["write:repository", () => this.call(`${repo}/branches`, "POST", {})],
      ["write:issue", () => this.call(`${repo}/issues`, "POST", {})],
    ]);
    if (scopes.length > 0) return scopes.map((scope) => `The token lacks the scope ${scope}.`);
    const readers = permissions?.admin ? undefined : await this.teamOfReaders();
    return readers ? [needsAdmin(readers)] : [];
  }

  /** Only a repository's admin may ask for someone's access. Its assignees are the writers, and also any team of readers. */
  async mayWrite({ id, login }: Person) {
    const assignees = await this.call<Person[]>(`${this.repo}/assignees`);
    if (!assignees.some((each) => each.id === id)) return false;
    const readers = await this.teamOfReaders();
    if (!readers) return true;
    const route = `${this.repo}/collaborators/${encodeURIComponent(login)}/permission`;
    const answer = await this.call<{ permission: string }>(route).catch(ifStatus(403));
    if (!answer) throw new Refusal("forge_refused", needsAdmin(readers));
    return isWrite(answer.permission);
  }

  async changedSince(time: number) {
    const since = new Date(time).toISOString();
    return (await this.all<IssueShape>(`${this.repo}/issues`, { state: "all", since })).map(subjectOf);
  }

  subject({ number }: SubjectRef) {
    return this.call<IssueShape>(`${this.repo}/issues/${number}`).then(subjectOf, ifGone);
  }

  async eventsOn({ kind, number }: SubjectRef) {
    // Its pages do not say whether more follow, so it is read whole.
    const timeline = await this.call<TimelineEntry[] | null>(`${this.repo}/issues/${number}/timeline`);
    const events = (timeline ?? []).map((entry): ForgeEvent => {
      const { type, body, label } = entry;
      if (type === "comment") return { ...stampOf(entry), type, body };
      // The body is empty where the label was taken off.
      if (type === "label" && label && body) return { ...stampOf(entry), type, label: label.name };
      return { ...stampOf(entry), type: "other" };
    });
    return kind === "pull" ? [...events, ...(await this.reviewsOn(number))] : events;
  }

  async addComment({ number }: SubjectRef, body: string) {
    return (await this.call<Entry>(`${this.repo}/issues/${number}/comments`, "POST", { body })).id;
  }

  async editComment(_ref: SubjectRef, id: number, body: string) {
    await this.call(`${this.repo}/issues/comments/${id}`, "PATCH", { body });
  }

  async pullRequest(number: number) {
    return withoutDraftMark(await this.call<PullShape>(`${this.repo}/pulls/${number}`));
  }

  async pullRequestFrom(branch: string) {
    const open = await this.all<PullShape>(`${this.repo}/pulls`, { state: "open" });
    return open.map(withoutDraftMark).find((pull) => pull.branch === branch && !pull.isFromFork);
  }

  async openPullRequest(head: string, base: string, text: PullRequestText) {
    return withoutDraftMark(await this.call(`${this.repo}/pulls`, "POST", { head, base, ...marked(text) }));
  }

  async editPullRequest({ number }: PullRequest, text: PullRequestText) {
    await this.call(`${this.repo}/pulls/${number}`, "PATCH", marked(text));
  }

  async checksOn(ref: string): Promise<Check[]> {
    const route = `${this.repo}/commits/${encodeURIComponent(ref)}/status`;
    const statuses = await this.all(route, {}, (page: { statuses: Status[] | null }) => page.statuses ?? []);
    return statuses.map(({ context, status, description, target_url }) => ({
      name: context,
      state: CHECK_STATES[status] ?? "passed",
      summary: description,
      log: () => this.logOf(target_url),
    }));
  }

  private async reviewsOn(number: number): Promise<ForgeEvent[]> {
    const route = `${this.repo}/pulls/${number}/reviews`;
    const events: ForgeEvent[] = [];
    for (const review of await this.all<Review>(route)) {
      if (!["APPROVED", "COMMENT", "REQUEST_CHANGES"].includes(review.state)) continue;
      const wantsChanges = review.state !== "APPROVED" && !review.dismissed;
      // `submitted_at` is when the review was begun.
      const stamp = stampOf({ ...review, created_at: review.submitted_at });
      events.push({ ...stamp, type: "review", body: review.body, wantsChanges });
      if (review.comments_count === 0) continue;
      for (const comment of await this.call<LineComment[]>(`${route}/${review.id}/comments`)) {
        const { body, path, position, original_position, diff_hunk: hunk } = comment;
        const place = { path, line: position || original_position, isRemoved: !position, hunk };
        // Others see it only once its review has been submitted.
        const editedAt = Math.max(stampOf(comment).editedAt, stamp.editedAt);
        events.push({ ...stampOf(comment), editedAt, type: "line comment", body, wantsChanges, place });
      }
    }
    return events;
  }

  /** Only a job of Gitea's own Actions has one. A status names its page, and only an owner may list jobs to find its id. */
  private async logOf(page: string): Promise<string | undefined> {
    const { http, apiUrl, project } = this.access;
    const [path] = /\/actions\/runs\/\d+\/jobs\/\d+$/.exec(page) ?? [];
    if (!path) return undefined;
    type Jobs = { jobs: { id: number; html_url: string }[] };
    const failed = await this.all(
      `${this.repo}/actions/jobs`,
      { status: "failure" },
      (each: Jobs) => each.jobs,
    ).catch(ifStatus(403, 404));
    const job = failed?.find(({ html_url }) => html_url.endsWith(path));
    // The page's own download takes no token, so it serves a public repository only.
    const log = job
      ? this.send(`${this.repo}/actions/jobs/${job.id}/logs`)
      : http.fetch(`${apiUrl.replace(/api\/v1$/, project)}${path}/logs`);
    return (await log).text();
  }

  /** The name of a team that has the repository, and may not write to it. */
  private async teamOfReaders(): Promise<string | undefined> {
    // Only an organization's repository has teams.
    const teams = await this.call<Team[]>(`${this.repo}/teams`).catch(ifStatus(405));
    return teams?.find((team) => !isWrite(team.permission) && !isWrite(team.units_map?.["repo.code"]))?.name;
  }

  private async all<Item, Page = Item[]>(
    route: string,
    query: Record<string, string> = {},
    itemsOf = (page: Page) => page as Item[],
  ): Promise<Item[]> {
    const items: Item[] = [];
    for (let page = 1; ; page++) {
      const search = new URLSearchParams({ ...query, page: String(page), limit: String(PAGE_SIZE) });
      const response = await this.send(`${route}?${search}`);
      const more = itemsOf(await response.json());
      items.push(...more);
      // The server may allow shorter pages, and not every route says how many items it has.
      const isLast = more.length < PAGE_SIZE && items.length >= Number(response.headers.get("x-total-count"));
      if (isLast || more.length === 0) return items;
    }
  }

  private async call<Answer>(route: string, method?: string, body?: object): Promise<Answer> {
    return (await this.send(route, method, body)).json();
  }

  private send(route: string, method = "GET", body?: object): Promise<Response> {
    const { http, apiUrl, token } = this.access;
    const headers = { authorization: `token ${token}`, "content-type": "application/json" };
    return http.fetch(apiUrl + route, { method, headers, body: JSON.stringify(body) });
  }
}

function withoutDraftMark(shape: PullShape): PullRequest {
  const pull = pullRequestOf(shape);
  return { ...pull, title: pull.title.replace(DRAFT_MARK, ""), draft: DRAFT_MARK.test(pull.title) };
}

function marked({ title, body, draft }: PullRequestText): object {
  return { title: draft ? `WIP: ${title}` : title, body };
}

function isWrite(access = ""): boolean {
  return ["write", "admin", "owner"].includes(access);
}

function needsAdmin(team: string): string {
  return `The team "${team}" may only read, and Gitea tells its members from writers only to an admin. Give the token's account Admin access to the repository.`;
}
