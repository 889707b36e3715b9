import { createAppAuth } from "@octokit/auth-app";
import { Octokit } from "@octokit/core";
import { paginateRest } from "@octokit/plugin-paginate-rest";
import { Refusal } from "../rpc/errors.ts";
import type { Check, Forge, ForgeEvent, Person, PullRequest, PullRequestText, SubjectRef } from "./forge.ts";
import type { ForgeAccess } from "./forges.ts";
import { pullRequestOf, stampOf, subjectOf } from "./github-shapes.ts";
import { ifGone } from "./http.ts";
import { forbidden } from "./permissions.ts";

const Client = Octokit.plugin(paginateRest);
type Client = InstanceType<typeof Client>;

const PAGE = { per_page: 100 };
const STATUS_STATES: Record<string, Check["state"]> = { pending: "pending", success: "passed" };

/** GitHub, and GitHub Enterprise, as a token's account or as an App. */
export class GitHub implements Forge {
  private readonly repo: { owner: string; repo: string };
  /** With the token, or as the App itself. */
  private readonly root: Client;
  private installation?: Client;

  constructor(private readonly access: ForgeAccess) {
    const [owner = "", repo = ""] = access.project.split("/");
    this.repo = { owner, repo };
    this.root = clientFor(access);
  }

  async account() {
    if (!this.access.app) {
      const { login } = (await this.root.request("GET /user")).data;
      return { login, handle: login };
    }
    const slug = String((await this.root.request("GET /app")).data?.slug);
    return { login: `${slug}[bot]`, handle: slug };
  }

  async gitToken() {
    const type = this.access.app ? "installation" : "token";
    return ((await (await this.api()).auth({ type })) as { token: string }).token;
  }

  async missingPermissions() {
    const { repo } = this;
    const { request } = await this.api();
    const { permissions, default_branch: ref } = (await request("GET /repos/{owner}/{repo}", repo)).data;
    if (!this.access.app && !permissions?.push)
      return ["The token's account may not write. Give it the role Write in the repository."];
    const postEmpty = (route: string) => () =>
      request(`POST /repos/{owner}/{repo}/${route}`, { ...repo, data: {} });
    const missing = await forbidden([
      ["Contents: write", postEmpty("git/refs")],
      ["Pull requests: write", postEmpty("pulls")],
      ["Issues: write", postEmpty("issues")],
      [
        "Commit statuses: read",
        () => request("GET /repos/{owner}/{repo}/commits/{ref}/status", { ...repo, ref }),
      ],
      ["Checks: read", async () => this.isFineGrained || this.checkRunsOn(ref)],
      ["Actions: read", () => request("GET /repos/{owner}/{repo}/actions/runs", { ...repo, per_page: 1 })],
    ]);
    return missing.map((name) => `The ${this.access.app ? "App" : "token"} lacks the permission "${name}".`);
  }

  async mayWrite({ login: username }: Person) {
    const answer = await (await this.api())
      .request("GET /repos/{owner}/{repo}/collaborators/{username}/permission", { ...this.repo, username })
      .catch(ifGone);
    return ["write", "admin"].includes(answer?.data.permission ?? "");
  }

  async changedSince(time: number) {
    const query = { ...PAGE, state: "all", sort: "updated", since: new Date(time).toISOString() } as const;
    const { paginate } = await this.api();
    return (await paginate("GET /repos/{owner}/{repo}/issues", { ...this.repo, ...query })).map(subjectOf);
  }

  async subject({ number: issue_number }: SubjectRef) {
    return (await this.api())
      .request("GET /repos/{owner}/{repo}/issues/{issue_number}", { ...this.repo, issue_number })
      .then(({ data }) => subjectOf(data), ifGone);
  }

  async eventsOn({ kind, number }: SubjectRef): Promise<ForgeEvent[]> {
    const { paginate } = await this.api();
    const issue = { ...this.repo, ...PAGE, issue_number: number };
    const comments = await paginate("GET /repos/{owner}/{repo}/issues/{issue_number}/comments", issue);
    const changes = await paginate("GET /repos/{owner}/{repo}/issues/{issue_number}/events", issue);
    return [
      ...comments.map((each): ForgeEvent => ({ ...stampOf(each), type: "comment", body: each.body ?? "" })),
      // The actor of these is the one who was mentioned, and has done nothing.
      ...changes
        .filter(({ event }) => event !== "mentioned" && event !== "subscribed")
        .map((each): ForgeEvent => {
          const stamp = stampOf({ ...each, user: each.actor });
          const isLabel = each.event === "labeled" && "label" in each;
          return isLabel ? { ...stamp, type: "label", label: each.label.name } : { ...stamp, type: "other" };
        }),
      ...(kind === "pull" ? await this.reviewsOn(number) : []),
    ];
  }

  async addComment({ number: issue_number }: SubjectRef, body: string) {
    const { request } = await this.api();
    const comment = { ...this.repo, issue_number, body };
    const { data } = await request("POST /repos/{owner}/{repo}/issues/{issue_number}/comments", comment);
    return Number(data.id);
  }

  async editComment(_ref: SubjectRef, comment_id: number, body: string) {
    const { request } = await this.api();
    await request("PATCH /repos/{owner}/{repo}/issues/comments/{comment_id}", {
      ...this.repo,
      comment_id,
      body,
    });
  }

  async pullRequest(pull_number: number) {
    const { request } = await this.api();
    const { data } = await request("GET /repos/{owner}/{repo}/pulls/{pull_number}", {
      ...this.repo,
      pull_number,
    });
    return pullRequestOf(data);
  }

  async pullRequestFrom(branch: string) {
    const { request } = await this.api();
    const query = { ...this.repo, state: "open", head: `${this.repo.owner}:${branch}` } as const;
    const { data } = await request("GET /repos/{owner}/{repo}/pulls", query);
    return data.map(pullRequestOf).find((pull) => pull.branch === branch && !pull.isFromFork);
  }

  async openPullRequest(head: string, base: string, text: PullRequestText) {
    const { request } = await this.api();
    return pullRequestOf(
      (await request("POST /repos/{owner}/{repo}/pulls", { ...this.repo, head, base, ...text })).data,
    );
  }

  async editPullRequest(pull: PullRequest, { title, body, draft }: PullRequestText) {
    const { request, graphql } = await this.api();
    const edit = { ...this.repo, pull_number: pull.number, title, body };
    const { data } = await request("PATCH /repos/{owner}/{repo}/pulls/{pull_number}", edit);
    if (draft === pull.draft) return;
    // The REST API has no way to do this.
    const mutation = draft ? "convertPullRequestToDraft" : "markPullRequestReadyForReview";
    const query = `mutation($id: ID!) { ${mutation}(input: { pullRequestId: $id }) { clientMutationId } }`;
    await graphql(query, { id: data.node_id }).catch((error: Error) => {
      throw error instanceof Refusal
        ? error
        : new Refusal("forge_refused", `GitHub refused ${mutation}: ${error.message}`);
    });
  }

  async checksOn(ref: string): Promise<Check[]> {
    const { request } = await this.api();
    const { data } = await request("GET /repos/{owner}/{repo}/commits/{ref}/status", {
      ...this.repo,
      ...PAGE,
      ref,
    });
    const statuses = data.statuses.map(
      ({ context, state, description }): Check => ({
        name: context,
        state: STATUS_STATES[state] ?? "failed",
        summary: description ?? "",
        log: async () => undefined,
      }),
    );
    return [
      ...statuses,
      ...(await (this.isFineGrained ? this.jobsOn(data.sha) : this.checkRunsOn(data.sha))),
    ];
  }

  /** Such a token cannot be given the permission to read check runs. */
  private get isFineGrained(): boolean {
    return this.access.token.startsWith("github_pat_");
  }

  private async checkRunsOn(ref: string): Promise<Check[]> {
    const { paginate } = await this.api();
    const runs = await paginate("GET /repos/{owner}/{repo}/commits/{ref}/check-runs", {
      ...this.repo,
      ...PAGE,
      ref,
    });
    return runs.map(({ output, app, ...run }) => ({
      ...this.checkOf(run),
      summary: [output.title, output.summary].filter(Boolean).join("\n"),
      ...(app?.slug !== "github-actions" && { log: async () => output.text ?? undefined }),
    }));
  }

  private async jobsOn(head_sha: string): Promise<Check[]> {
    const { paginate } = await this.api();
    const list = { ...this.repo, ...PAGE };
    const checks: Check[] = [];
    for (const { id } of await paginate("GET /repos/{owner}/{repo}/actions/runs", { ...list, head_sha })) {
      const jobs = await paginate("GET /repos/{owner}/{repo}/actions/runs/{run_id}/jobs", {
        ...list,
        run_id: Number(id),
      });
      checks.push(...jobs.map((job) => this.checkOf(job)));
    }
    return checks;
  }

  /** For a job of GitHub Actions, which has the id of its check run. */
  private checkOf({
    id,
    name,
    conclusion,
  }: {
    id: number | bigint;
    name: string;
    conclusion: string | null;
  }): Check {
    const job = { ...this.repo, job_id: Number(id) };
    return {
      name,
      state:
        conclusion === null ? "pending" : ["failure", "timed_out"].includes(conclusion) ? "failed" : "passed",
      summary: "",
      log: async () =>
        String(
          (await (await this.api()).request("GET /repos/{owner}/{repo}/actions/jobs/{job_id}/logs", job))
            .data,
        ),
    };
  }

  private async reviewsOn(pull_number: number): Promise<ForgeEvent[]> {
    const { paginate } = await this.api();
    const pull = { ...this.repo, ...PAGE, pull_number };
    const reviews = await paginate("GET /repos/{owner}/{repo}/pulls/{pull_number}/reviews", pull);
    const comments = await paginate("GET /repos/{owner}/{repo}/pulls/{pull_number}/comments", pull);
    const states = new Map(reviews.map(({ id, state }) => [id, state]));
    const wantsChanges = (review: number | bigint | null) =>
      ["CHANGES_REQUESTED", "COMMENTED"].includes(states.get(review ?? 0) ?? "");
    return [
      ...reviews.flatMap(({ id, user, body, submitted_at: created_at }): ForgeEvent[] => {
        if (!created_at) return [];
        // GitHub does not say whether a review has been edited.
        const stamp = { ...stampOf({ id, user, created_at }), editedAt: undefined };
        return [{ ...stamp, type: "review", body, wantsChanges: wantsChanges(id) }];
      }),
      ...comments.map((each): ForgeEvent => {
        // `line` is null once a later commit has changed it.
        const [firstLine, line] = each.line
          ? [each.start_line, each.line]
          : [each.original_start_line, each.original_line];
        const { body, path, side, diff_hunk: hunk } = each;
        const place = {
          path,
          line: line ?? undefined,
          firstLine: firstLine ?? undefined,
          isRemoved: side === "LEFT",
          hunk,
        };
        return {
          ...stampOf(each),
          type: "line comment",
          body,
          place,
          wantsChanges: wantsChanges(each.pull_request_review_id),
        };
      }),
    ];
  }

  private async api(): Promise<Client> {
    if (!this.access.app) return this.root;
    if (this.installation) return this.installation;
    const found = await this.root.request("GET /repos/{owner}/{repo}/installation", this.repo).catch(ifGone);
    if (!found)
      throw new Refusal(
        "forge_refused",
        `The App is not installed on ${this.access.project}. Install it there.`,
      );
    this.installation = clientFor(this.access, found.data.id);
    return this.installation;
  }
}

function clientFor({ apiUrl, token, app, http }: ForgeAccess, installationId?: number): Client {
  const identity = app
    ? {
        authStrategy: createAppAuth,
        auth: { appId: app.id, privateKey: app.privateKey, ...(installationId && { installationId }) },
      }
    : { auth: token };
  const client = new Client({ baseUrl: apiUrl, request: { fetch: http.fetch }, ...identity });
  // Octokit wraps what `fetch` throws in an error of its own.
  client.hook.error("request", (error) => {
    throw error.cause instanceof Refusal ? error.cause : error;
  });
  return client;
}
