import type { PullRequestState } from "../../client/checkouts.ts";

/* What the gateway needs of a forge. Times are milliseconds since 1970, by the forge's clock. */

/** One repository on its forge. A call that fails throws `forge_unavailable` or `forge_refused`. */
export interface Forge {
  /** The account that the gateway acts as. */
  account(): Promise<Account>;
  /** The password for git. */
  gitToken(): Promise<string>;
  /** Says what the account lacks, a sentence for each. It changes nothing on the forge. */
  missingPermissions(): Promise<string[]>;
  mayWrite(person: Person): Promise<boolean>;

  /** The issues and pull requests that have changed at this time or later, in any order. */
  changedSince(time: number): Promise<Subject[]>;
  /** Undefined if it has been deleted. */
  subject(ref: SubjectRef): Promise<Subject | undefined>;
  /** In any order. */
  eventsOn(ref: SubjectRef): Promise<ForgeEvent[]>;
  /** Gives the comment's id. */
  addComment(ref: SubjectRef, body: string): Promise<number>;
  editComment(ref: SubjectRef, id: number, body: string): Promise<void>;

  pullRequest(number: number): Promise<PullRequest>;
  /** The open one from this branch of the repository itself. */
  pullRequestFrom(branch: string): Promise<PullRequest | undefined>;
  openPullRequest(branch: string, base: string, text: PullRequestText): Promise<PullRequest>;
  editPullRequest(pull: PullRequest, text: PullRequestText): Promise<void>;
  /** The latest run of each check on a commit or branch. */
  checksOn(ref: string): Promise<Check[]>;
}

export interface Account {
  login: string;
  /** What people write after the `@`. */
  handle: string;
}

export interface Person {
  id: number;
  login: string;
}

/** GitLab counts its issues and merge requests apart, so a number is not enough. */
export interface SubjectRef {
  kind: "issue" | "pull";
  number: number;
}

/** An issue or a pull request, as a place where people talk. */
export interface Subject extends SubjectRef {
  url: string;
  title: string;
  body: string;
  author: Person;
  labels: string[];
  createdAt: number;
  updatedAt: number;
}

/** Something that a person has said or done on a subject. `editedAt` is absent where the forge does not say. */
export type ForgeEvent = { id: number; author: Person; createdAt: number; editedAt?: number } & (
  | { type: "description" | "comment"; body: string }
  /** `wantsChanges` is false for an approval, and for a review that has been dismissed. */
  | { type: "review"; body: string; wantsChanges: boolean }
  | { type: "line comment"; body: string; wantsChanges: boolean; place: Place }
  | { type: "label"; label: string }
  /** Such as an assignment. */
  | { type: "other" }
);

/** Where in the diff a comment is. */
export interface Place {
  path: string;
  /** Absent for a comment on the whole file. */
  line?: number;
  firstLine?: number;
  /** The line is one that the pull request removes. */
  isRemoved?: boolean;
  /** The diff, up to that line. */
  hunk?: string;
}

export interface PullRequestText {
  /** With no mark of a draft in it. */
  title: string;
  body: string;
  draft: boolean;
}

export interface PullRequest extends PullRequestText {
  number: number;
  url: string;
  author: Person;
  state: PullRequestState;
  base: string;
  branch: string;
  /** The commit that `branch` is at. */
  head: string;
  isFromFork: boolean;
  /** The forge cannot merge it, or has yet to find out whether it can. */
  mayConflict: boolean;
}

export interface Check {
  name: string;
  state: "pending" | "failed" | "passed";
  summary: string;
  /** The end of its log. Undefined where the forge has none. */
  log(): Promise<string | undefined>;
}

/** Stands for an account that has been deleted. */
export const NOBODY: Person = { id: -1, login: "ghost" };
