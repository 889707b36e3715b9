/* What the client and the gateway both know about checkouts. */

/** What a client asks for, as `checkout` in the gateway's `_meta` of `session/new`. */
export interface CheckoutRequest {
  repository: string;
  /** A branch, a tag or a commit. Default: the remote's default branch. */
  ref?: string;
}

/** A session's private clone of a repository. */
export interface Checkout {
  repository: string;
  ref: string;
  /** Where it started. Null if the repository was empty. */
  commit: string | null;
  /** Where a push goes unless it names another branch: the last that was pushed to, or else one of its own. */
  branch: string;
}

export const CHECKOUT_STEPS = ["fetch", "clone", "pull", "setup", "start"] as const;

/** The parameters of `_gateway/checkout_progress`. */
export interface CheckoutProgress {
  /** The id of the request that is waiting. `pull` and `start` also come when a prompt wakes a session. */
  requestId: string | number;
  /** Empty for the `pull` of a session that has no checkout. */
  repository: string;
  step: (typeof CHECKOUT_STEPS)[number];
  /** The last line that the step has printed. */
  text?: string;
}

export interface ChangedFile {
  path: string;
  status: "added" | "modified" | "deleted" | "renamed";
  /** A renamed file's earlier path. */
  oldPath?: string;
  /** In lines. Null for a binary file. */
  additions: number | null;
  deletions: number | null;
}

/** Work that is in a checkout, and that a push would lack. */
export interface LeftOut {
  path: string;
  reason: keyof typeof LEFT_OUT_BECAUSE;
}

/** Each reason, as it follows a path in a message. */
export const LEFT_OUT_BECAUSE = {
  sensitive: "is a sensitive file",
  nested_repository: "is a git repository of its own",
  submodule: "is a submodule, with work that its own remote lacks",
  unreadable: "cannot be read by git",
  assumed_unchanged: "has changed, but git was told to skip it",
  filter: "needs one of the checkout's git filters, which the gateway does not run",
} as const;

export interface Commit {
  id: string;
  subject: string;
  /** Such as `Operations <ops@example.com>`. */
  author: string;
}

/** The difference between two states of the files. */
export interface Diff {
  files: ChangedFile[];
  /** How many sensitive files differ too. They are never shown. */
  hidden: number;
  /** There are more files than a list holds. A patch has them all. */
  truncated?: boolean;
}

/** What a push would publish. */
export interface Changes extends Diff {
  /** The commit where the diff starts. Null if the repository is empty. */
  base: string | null;
  /** The id of these files. A push that names it sends no others. */
  tree: string;
  /** Those that the remote lacks, the newest first. */
  commits: Commit[];
  leftOut: LeftOut[];
  /** Why a push would be refused now, if it would. */
  refusal?: { code: string; message: string };
  /** The latest of each. It is stale if its `tree` is another than the one above. */
  verify?: Verified;
  pushed?: Pushed & { tree: string };
  /** The latest that the session has opened, as the gateway last saw it. */
  pullRequest?: PullRequestLink & { state: PullRequestState };
}

export interface Pushed {
  branch: string;
  commit: string;
}

export const PULL_REQUEST_STATES = ["open", "merged", "closed"] as const;
export type PullRequestState = (typeof PULL_REQUEST_STATES)[number];

export interface PullRequestLink {
  number: number;
  /** Its page on the forge. */
  url: string;
}

export interface Undone {
  turn: number;
  files: ChangedFile[];
  /** What was changed again after the turns, and could not be put back without losing that. */
  clashes?: string[];
}

export function describeClash(path: string): string {
  return path === "HEAD"
    ? "Commits that were made since have left the branch. Their changes are still in the files."
    : `${path} stays as it is, since it was changed again.`;
}

/** How a repository's `setup` or `verify` ended. */
export interface CommandResult {
  exitCode: number;
  /** The end of its stdout and stderr. */
  output: string;
}

export interface Verified extends CommandResult {
  /** The files that it judged. */
  tree: string;
}
