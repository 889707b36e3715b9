import { NOBODY, type Person, type PullRequest, type Subject } from "./forge.ts";

/* Gitea's API is modelled on GitHub's, and these objects have the same fields in both. */

type Id = number | bigint;
type User = { id: Id; login: string } | null;

export interface IssueShape {
  number: number;
  html_url: string;
  title: string;
  body?: string | null;
  user: User;
  labels: (string | { name?: string })[];
  created_at: string;
  updated_at: string;
  pull_request?: object | null;
}

export interface PullShape extends IssueShape {
  state: string;
  draft?: boolean;
  merged_at: string | null;
  mergeable?: boolean | null;
  base: { ref: string; repo: { id: Id } };
  head: { ref: string; sha: string; repo: { id: Id } | null };
}

export function subjectOf(issue: IssueShape): Subject {
  return {
    kind: issue.pull_request ? "pull" : "issue",
    number: issue.number,
    url: issue.html_url,
    title: issue.title,
    body: issue.body ?? "",
    author: personOf(issue.user),
    labels: issue.labels.map((label) => (typeof label === "string" ? label : (label.name ?? ""))),
    createdAt: Date.parse(issue.created_at),
    updatedAt: Date.parse(issue.updated_at),
  };
}

export function pullRequestOf(pull: PullShape): PullRequest {
  const { number, url, title, body, author } = subjectOf(pull);
  return {
    ...{ number, url, title, body, author },
    draft: pull.draft ?? false,
    state: pull.merged_at ? "merged" : pull.state === "open" ? "open" : "closed",
    base: pull.base.ref,
    branch: pull.head.ref,
    head: pull.head.sha,
    isFromFork: pull.head.repo?.id !== pull.base.repo.id,
    mayConflict: pull.mergeable !== true,
  };
}

/** What every event has. */
export function stampOf(event: { id: Id; user: User; created_at: string; updated_at?: string }) {
  const { id, user, created_at, updated_at = created_at } = event;
  return {
    id: Number(id),
    author: personOf(user),
    createdAt: Date.parse(created_at),
    editedAt: Date.parse(updated_at),
  };
}

function personOf(user: User): Person {
  return user ? { id: Number(user.id), login: user.login } : NOBODY;
}
