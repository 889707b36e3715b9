import { hash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, rename, rm } from "node:fs/promises";
import path from "node:path";
import type { Repository } from "../../config/repository-schema.ts";
import type { Finished } from "../../environments/run.ts";
import { isInside } from "../../files/real-path.ts";
import { Refusal } from "../../rpc/errors.ts";
import type { CheckoutRecord } from "../../store/tables/checkouts.ts";
import type { RemoteContext } from "../context.ts";
import { draftsFolder, mirrorFolder, mirrorName } from "../places.ts";
import { failure, type Job } from "../programs.ts";
import { FORK_BRANCHES } from "../repositories.ts";
import { listRemote, readRemote, unreachable } from "./read-remote.ts";
import { type RemoteJob, remoteGit } from "./remote-git.ts";
import { SharedWork } from "./shared-work.ts";

const CLONE = ["clone", "--bare", "--no-local", "--template=", "--progress", "--"];
/** The reflog tells a push which commits were forced off its branch. */
const FETCH = [
  "-c",
  "core.logAllRefUpdates=true",
  "fetch",
  "--prune",
  "--progress",
  "--no-write-fetch-head",
  "--",
];
const BRANCHES_AND_TAGS = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
const MAX_FETCH_TRIES = 5;
const COMMIT_ID = /^[0-9a-f]{4,64}$/i;
const WHOLE_COMMIT_ID = /^([0-9a-f]{40}|[0-9a-f]{64})$/i;

/** Where a checkout starts. */
export type Start = Pick<CheckoutRecord, "ref" | "commit" | "tree" | "isFromFork">;

type Step = Pick<Job, "onStderr"> & { signal: AbortSignal };

/** What all who use one mirror share. */
interface MirrorState {
  readonly updates: SharedWork;
  /** The default branch, as the remote last named it. */
  head?: string;
  /** Its commit then. */
  tip?: string;
  /** A hash of all the branches and tags then. */
  version?: string;
}

/** The gateway's bare copy of one repository. No worker can see it. */
export class Mirror {
  readonly name: string;
  readonly folder: string;

  constructor(
    private readonly context: RemoteContext,
    /** As the config had it when the mirror was asked for. A reload may replace its token. */
    readonly repository: Repository,
    private readonly state: MirrorState,
  ) {
    this.name = mirrorName(repository);
    this.folder = mirrorFolder(context.config, this.name);
  }

  get defaultBranch(): string {
    return this.state.head ?? "main";
  }

  /** The default branch's commit, at this node's latest update. */
  get tip(): string | undefined {
    return this.state.tip;
  }

  /** It changes when an update on this node finds that any branch or tag has. */
  get version(): string | undefined {
    return this.state.version;
  }

  /** Those who ask together share one fetch. */
  update(step: Step): Promise<void> {
    const { updates } = this.state;
    return updates.join(
      (signal, onStderr) => this.fetchAll({ signal, onStderr }),
      step.signal,
      step.onStderr,
    );
  }

  async find(wanted: string | undefined, step: Step): Promise<Start> {
    const ref = wanted === undefined || wanted === "HEAD" ? this.defaultBranch : wanted;
    const isOther = isOtherRef(ref);
    let found = isOther ? undefined : await this.resolve(ref, step);
    if (!found && (isOther || WHOLE_COMMIT_ID.test(ref))) {
      const { exitCode } = await this.fetch([isOther ? `+${ref}:${ref}` : ref], step);
      if (exitCode === 0) found = await this.resolve(ref, step);
    }
    if (found) return (await this.isVouchedFor(found, step)) ? found : { ...found, isFromFork: true };
    const isEmpty = (await this.git(["for-each-ref", "--count=1"], step)) === "";
    if (isEmpty && ref === this.defaultBranch)
      return { ref, commit: null, tree: await this.git(["hash-object", "-t", "tree", "--stdin"], step) };
    const message = `The repository "${this.repository.name}" has no branch, tag or commit "${ref}". Name one that it has.`;
    throw new Refusal("unknown_ref", message);
  }

  async hasBranch(name: string): Promise<boolean> {
    const { exitCode } = await this.run(["show-ref", "--verify", `refs/heads/${name}`], {
      name: this.reading,
    });
    return exitCode === 0;
  }

  /** The files in which a commit conflicts with a branch. None if the mirror lacks either. */
  async conflictsOf(commit: string, branch: string): Promise<string[]> {
    const merge = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"];
    const { stdout } = await this.run([...merge, `refs/heads/${branch}`, commit], { name: this.reading });
    return String(stdout).split("\0").slice(1, -1);
  }

  private get reading(): string {
    return `Reading the mirror of "${this.repository.name}"`;
  }

  /** Whether someone who may write to the remote has put the commit on a branch or tag. A fork's branch does not count. */
  private async isVouchedFor({ ref, commit }: Start, step: Step): Promise<boolean> {
    if (ref === this.defaultBranch) return true;
    const others = ["--not", `--exclude=${FORK_BRANCHES}`, "--branches", "--tags"];
    return (await this.git(["rev-list", "--max-count=1", String(commit), ...others], step)) === "";
  }

  private async fetchAll(step: Step): Promise<void> {
    const { context, repository, state } = this;
    const job = { ...step, name: `The fetch of "${repository.name}"` };
    const exists = existsSync(this.folder);
    const [remote, own] = await Promise.all([
      listRemote(context, repository, job),
      exists ? this.run(["show-ref", "--heads", "--tags", "--dereference"], job) : undefined,
    ]);
    if (remote.refs.join("\n") !== own?.stdout.toString().trim()) {
      const { exitCode, stderr } = await (exists ? this.fetch(BRANCHES_AND_TAGS, step) : this.clone(job));
      if (exitCode !== 0) throw unreachable(repository, job, stderr);
    }
    const { defaultBranch = state.head } = remote;
    if (defaultBranch !== state.head)
      await this.run(["symbolic-ref", "HEAD", `refs/heads/${defaultBranch}`], job);
    state.head = defaultBranch;
    state.tip = remote.refs.find((line) => line.endsWith(` refs/heads/${defaultBranch}`))?.split(" ")[0];
    state.version = hash("sha256", remote.refs.join("\n"));
  }

  /** Under another name until it is whole. */
  private async clone(job: Job) {
    const draft = path.join(draftsFolder(this.context.config), randomUUID());
    try {
      const args = [...CLONE, this.repository.url, draft];
      const result = await readRemote(this.context, this.repository, args, job);
      if (result.exitCode !== 0) return result;
      await mkdir(path.dirname(this.folder), { recursive: true });
      await rename(draft, this.folder).catch((error: unknown) => {
        // Another node may have been first.
        if (!existsSync(this.folder)) throw error;
      });
      return result;
    } finally {
      await rm(draft, { recursive: true, force: true, maxRetries: 3 });
    }
  }

  private async fetch(refspecs: string[], step: Step) {
    const { context, repository } = this;
    const args = ["--git-dir", this.folder, ...FETCH, repository.url, ...refspecs];
    const job = { ...step, name: `The fetch of "${repository.name}"` };
    for (let tries = 1; ; tries++) {
      const result = await readRemote(context, repository, args, job);
      const metLock = result.exitCode !== 0 && /cannot lock ref|\.lock'/.test(result.stderr);
      if (!metLock || tries === MAX_FETCH_TRIES) return result;
      // Git has waited for these far longer than a living process holds one.
      for (const [, lock = ""] of result.stderr.matchAll(/Unable to create '(.+\.lock)': File exists/g))
        if (isInside(this.folder, path.resolve(lock))) await rm(lock, { force: true });
    }
  }

  /** A branch wins over a tag of the same name, as in `git clone --branch`. */
  private async resolve(ref: string, step: Step): Promise<Start | undefined> {
    const whole = ref.startsWith("refs/") || COMMIT_ID.test(ref) ? [ref] : [];
    const names = [`refs/heads/${ref}`, `refs/tags/${ref}`, ...whole];
    const input = names.map((name) => `${name}^{commit}\n${name}^{tree}\n`).join("");
    const listing = await this.git(["cat-file", "--batch-check"], { ...step, input });
    const [, commit, tree] = /^(\w+) commit \d+\n(\w+) tree /m.exec(listing) ?? [];
    return commit && tree ? { ref, commit, tree } : undefined;
  }

  /** Gives what the command printed, or throws. */
  private async git(args: string[], more: Partial<Job>): Promise<string> {
    const job = { ...more, name: this.reading };
    const result = await this.run(args, job);
    if (result.exitCode !== 0) throw failure(job.name, result.stderr);
    return String(result.stdout).trim();
  }

  /** Its exit code is the caller's to judge. */
  run(args: string[], job: RemoteJob): Promise<Finished> {
    return this.runOnline(args, { ...job, isLocal: true });
  }

  /** The same, for a command that talks to the remote. */
  runOnline(args: string[], job: RemoteJob): Promise<Finished> {
    return remoteGit(this.context, this.repository, ["--git-dir", this.folder, ...args], job);
  }
}

/** Such as a pull request's, which no branch or tag need lead to. */
export function isOtherRef(ref: string): boolean {
  return /^refs\/(?!heads\/|tags\/)/.test(ref);
}

/** Keeps the state of each mirror, from its first use on. */
export class Mirrors {
  private readonly states = new Map<string, MirrorState>();

  constructor(private readonly context: RemoteContext) {}

  of(repository: Repository): Mirror {
    const name = mirrorName(repository);
    const state = this.states.get(name) ?? { updates: new SharedWork() };
    this.states.set(name, state);
    return new Mirror(this.context, repository, state);
  }
}
