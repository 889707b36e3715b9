import type { Readable } from "node:stream";
import pLimit from "p-limit";
import type { Changes, Checkout as CheckoutInfo, Diff, Undone, Verified } from "../../client/checkouts.ts";
import type { Repository } from "../config/repository-schema.ts";
import { isRefusal, logIfFault, messageOf, type Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord, CheckoutTable } from "../store/tables/checkouts.ts";
import { type User, userRemoved } from "../users/user.ts";
import type { Candidate } from "./candidate/candidate.ts";
import { type PushWish, refusalOf } from "./candidate/refusal.ts";
import { listChanges, patchOf, withoutSensitive } from "./changes.ts";
import { runVerify } from "./commands.ts";
import type { CheckoutContext } from "./context.ts";
import { sizeOnDisk } from "./folder.ts";
import { Jobs } from "./jobs.ts";
import { checkoutFolder } from "./places.ts";
import { inTurn } from "./programs.ts";
import { catchUp, publish } from "./push.ts";
import { Records, type UndoResult } from "./records.ts";
import { Origin } from "./remote/origin.ts";
import { checkRemote } from "./remote/send.ts";
import { SharedWork } from "./remote/shared-work.ts";
import { checkForkBranch, repositoryFor } from "./repositories.ts";
import { candidateFor, changesOf, fetchRemote, type SessionFacts, tryFetch } from "./review.ts";
import type { Work } from "./transplant.ts";
import { takeCheckpoint } from "./undo/checkpoint.ts";
import { packIfDue } from "./undo/packing.ts";
import { finishRestoring } from "./undo/restoring.ts";
import { creditUpload, startOf } from "./undo/turns.ts";
import { redo, undo } from "./undo/undo.ts";
import { layOut, recordLeftovers } from "./verify.ts";
import { WorkTree } from "./work-tree.ts";

export interface ChangeQuery {
  /** Default: the whole task, as a push would publish it. */
  turn?: number;
  /** Only this file. */
  path?: string;
  /** Where the push would go. Default: the checkout's `branch`. */
  branch?: string;
}

/** Who asks for a diff. The signal must abort when they leave. */
export interface Reviewer {
  user: string;
  signal: AbortSignal;
}

/** What clients are told of a checkout. */
export function infoOf({ repository, ref, commit, branch }: CheckoutRecord): CheckoutInfo {
  return { repository, ref, commit, branch };
}

/** A session's private clone, while the session is in memory. Its caller lets no two changes of the files overlap. */
export class Checkout {
  readonly folder: string;
  readonly origin: Origin;
  readonly records: Records;
  private readonly table: CheckoutTable;
  private readonly jobs = new Jobs();
  private readonly upkeep = new SharedWork();
  /** Keeps a review from reading the files while they are being put back. */
  private readonly alone = pLimit(1);
  /** Present while `verify` runs, when the disk also holds what that writes. */
  private judged?: Candidate;
  /** The checkpoint before the latest turn. */
  private starting?: Promise<void>;

  constructor(
    private readonly context: CheckoutContext,
    /** Another node may replace its `checkout`, by a push. */
    private readonly session: SessionFacts & { checkout: CheckoutRecord },
    /** An undo or a redo has been carried out, perhaps long after it was asked for. */
    private readonly onUndone: (undone: UndoResult) => void,
  ) {
    this.folder = checkoutFolder(session.checkout);
    this.origin = new Origin(context, session.checkout);
    this.table = context.store.checkouts;
    this.records = new Records(this.table, session.id);
  }

  get info(): CheckoutInfo {
    return infoOf(this.session.checkout);
  }

  /** Throws if its user may no longer use the repository. */
  get repository(): Repository {
    return repositoryFor(this.context.config, this.owner(), this.info.repository);
  }

  get isBusy(): boolean {
    return !this.jobs.isEmpty;
  }

  /** Fails only if a full disk keeps an undo half done. Nothing else keeps the user from their agent. */
  async beforeTurn(turn: number): Promise<void> {
    await this.finishCutWork().catch(async (error: unknown) => {
      if (isRefusal(error, "storage_failed")) throw error;
      this.warn("the files could not all be put back", error);
      await this.records.save("restoring", null);
    });
    this.starting = this.checkpoint(`before ${turn}`);
    await this.starting;
  }

  async afterTurn(turn: number): Promise<void> {
    await this.checkpoint(`after ${turn}`);
    this.measure().catch(logIfFault);
  }

  /** Whether a crash has left work for `settle`. */
  async isUnsettled(): Promise<boolean> {
    return Boolean(await this.records.get("restoring")) || (await this.lacksLastCheckpoint());
  }

  /** Finishes what a crash has cut short. Gives the undo or redo that this completed, if any. */
  async settle(): Promise<UndoResult | undefined> {
    if (await this.lacksLastCheckpoint()) await this.checkpoint(`after ${this.session.turns}`);
    return this.finishCutWork();
  }

  /** A person has written this file while a turn runs. The turn is not to be credited with it. */
  async creditUpload(file: string): Promise<void> {
    await this.starting;
    return this.job("The checkpoint", undefined, (workTree) =>
      this.alone(() => creditUpload(workTree, this.session.turns, file)),
    );
  }

  /** What a push would publish. */
  changes(branch = this.info.branch, reviewer?: Reviewer): Promise<Changes> {
    return this.diff(reviewer, async (workTree) => {
      const changes = await changesOf(workTree, await this.review(workTree, branch), branch);
      const opened = await this.context.store.pullRequests.latestOf(this.session.id);
      return {
        ...changes,
        pullRequest: opened && { number: opened.number, url: opened.url, state: opened.state },
      };
    });
  }

  /** The same changes, for another checkout. */
  work(reviewer: Reviewer): Promise<Work> {
    return this.diff(reviewer, async (workTree) => {
      const { base, baseTree, tree } = await this.review(workTree, this.info.branch);
      const { visible } = await withoutSensitive(workTree, baseTree, tree);
      return { source: this.session.checkout, base, baseTree, tree: visible };
    });
  }

  changesOfTurn(turn: number, reviewer: Reviewer): Promise<Diff> {
    return this.diff(reviewer, async (workTree) =>
      listChanges(workTree, ...(await this.edgesOf(workTree, turn))),
    );
  }

  async patch({ turn, path, branch = this.info.branch }: ChangeQuery, reviewer: Reviewer): Promise<Readable> {
    const [from, to] = await this.diff(reviewer, async (workTree): Promise<[string, string]> => {
      if (turn !== undefined) return this.edgesOf(workTree, turn);
      const candidate = await this.review(workTree, branch);
      return [candidate.baseTree, candidate.tree];
    });
    return patchOf(this.workTree("The diff", reviewer.signal, reviewer.user), from, to, path);
  }

  /** With no turn, it takes back the latest undo. */
  async undo(turn?: number): Promise<Undone> {
    const { session } = this;
    const result = await this.job("The undo", undefined, async (workTree) => {
      if (workTree.mirrors.length === 0) await tryFetch(this.context, workTree);
      return this.alone(() =>
        turn === undefined ? redo(workTree, session.turns) : undo(workTree, turn, session.turns),
      );
    });
    if (result.undos) this.onUndone(result);
    this.measure().catch(logIfFault);
    return result;
  }

  async verify(command: string, signal: AbortSignal): Promise<Verified> {
    const caller = { user: this.owner(), agent: this.session.agent };
    try {
      const verified = await this.job("verify", signal, async (workTree) => {
        const candidate = await this.review(workTree, this.info.branch);
        this.judged = candidate;
        await this.alone(() => layOut(workTree, candidate));
        return { ...(await runVerify(this.context, workTree, caller, command)), tree: candidate.tree };
      });
      // The caller gets the verdict also while the database is away.
      await this.records.save("verified", verified).catch(logIfFault);
      return verified;
    } finally {
      // If this fails, whatever comes next tries again, and says why it cannot.
      await this.cleanUpAfterVerify().catch(logIfFault);
      this.judged = undefined;
      this.measure().catch(logIfFault);
    }
  }

  /** Gives the commit that the branch is then at. Once the remote has that, the signal no longer stops it. */
  async push(wish: PushWish & { message?: string }, signal: AbortSignal): Promise<string> {
    const { context, repository, session } = this;
    const { branch } = wish;
    checkRemote(context.config, repository);
    checkForkBranch(repository, session.checkout, branch);
    return this.job("The push", undefined, async (workTree) => {
      const candidate = await this.job("The push", signal, async (stoppable) => {
        await fetchRemote(context, stoppable, repository);
        const made = await this.alone(() => candidateFor(context, stoppable, session, wish));
        const refusal = await refusalOf(stoppable, made, wish);
        if (refusal) throw refusal;
        await publish(context, stoppable, repository, made, branch);
        return made;
      });
      session.checkout = { ...session.checkout, branch };
      await this.table.update(session.checkout);
      // The next push also works from a checkout that is behind.
      await this.alone(() => catchUp(workTree, candidate, branch)).catch((error: unknown) =>
        this.warn("a checkout stays behind its push", error),
      );
      // A review goes by the mirror if the remote is away, and must then find this push there.
      await tryFetch(this.context, workTree).catch(logIfFault);
      return candidate.commit;
    });
  }

  /** Packs its checkpoints if that is due, and stores its size, which counts toward `maxStorage`. */
  measure(): Promise<void> {
    const work = async (signal: AbortSignal) => {
      const workTree = this.workTree("Measuring the checkout", signal);
      const { total, objects } = await sizeOnDisk(workTree);
      await this.table.setBytes(this.session.id, total);
      if (await packIfDue(workTree, objects))
        await this.table.setBytes(this.session.id, (await sizeOnDisk(workTree)).total);
    };
    return this.jobs.run(undefined, (stop) => this.upkeep.join(work, stop));
  }

  /** Ends all that is at work on it, and starts no more. */
  stop(reason: Refusal): Promise<void> {
    return this.jobs.stop(reason);
  }

  /** Ends all that is at work on it, as when another node may have taken it. */
  interrupt(reason: Refusal): void {
    this.jobs.interrupt(reason);
  }

  private job<T>(
    name: string,
    signal: AbortSignal | undefined,
    work: (workTree: WorkTree) => Promise<T>,
  ): Promise<T> {
    return this.jobs.run(signal, (stop) => work(this.workTree(name, stop)));
  }

  /** Another user's runs in that user's own queues, so that a viewer cannot hold up the owner. */
  private diff<T>(reviewer: Reviewer | undefined, work: (workTree: WorkTree) => Promise<T>): Promise<T> {
    const { user, signal } = reviewer ?? {};
    const run = () => this.jobs.run(signal, (stop) => work(this.workTree("The diff", stop, user)));
    const isOwners = user === undefined || user === this.session.checkout.owner;
    return isOwners ? run() : inTurn(this.context.shares.of(user).visits, signal, run);
  }

  private workTree(name: string, signal: AbortSignal, user?: string): WorkTree {
    return new WorkTree(this.context, this.session.checkout, { name, signal, user });
  }

  private async review(workTree: WorkTree, branch: string): Promise<Candidate> {
    if (!this.judged) await tryFetch(this.context, workTree);
    return this.alone(() => this.judged ?? candidateFor(this.context, workTree, this.session, { branch }));
  }

  private async edgesOf(workTree: WorkTree, turn: number): Promise<[from: string, to: string]> {
    if (workTree.mirrors.length === 0) await tryFetch(this.context, workTree);
    const start = await startOf(workTree, turn, this.session.turns);
    const end = (await this.records.endOf(turn)) ?? (await this.alone(() => takeCheckpoint(workTree)));
    return [start.files, end.files];
  }

  /** Never fails, so that a full disk cannot keep the user from their agent. */
  private checkpoint(name: `${"before" | "after"} ${number}`): Promise<void> {
    return this.job("The checkpoint", undefined, async (workTree) => {
      if (!(await this.isHeldHere())) return;
      if (workTree.mirrors.length === 0) await tryFetch(this.context, workTree).catch(logIfFault);
      await this.records.save(name, await takeCheckpoint(workTree));
    }).catch((error: unknown) => this.warn("no checkpoint was taken", error));
  }

  private async lacksLastCheckpoint(): Promise<boolean> {
    const { turns } = this.session;
    return turns > 0 && !(await this.records.get(`after ${turns}`));
  }

  private async cleanUpAfterVerify(): Promise<void> {
    await this.finishCutWork();
    const { judged } = this;
    if (judged && (await this.isHeldHere()))
      await this.job("verify", undefined, (workTree) => recordLeftovers(workTree, judged));
  }

  private async finishCutWork(): Promise<UndoResult | undefined> {
    const restoring = await this.records.get("restoring");
    if (!restoring || !(await this.isHeldHere())) return undefined;
    await this.job("Putting the files back", undefined, (workTree) =>
      this.alone(() => finishRestoring(workTree, restoring)),
    );
    if (restoring.undo) this.onUndone(restoring.undo);
    return restoring.undo;
  }

  /** False on a node that has woken from a pause, and whose work another has finished. */
  private isHeldHere(): Promise<boolean> {
    return this.table.isHeldHere(this.session.id);
  }

  private warn(message: string, error: unknown): void {
    logIfFault(error);
    const { owner: user, sessionId: session } = this.session.checkout;
    this.context.logger.warn({ user, session, reason: messageOf(error) }, message);
  }

  private owner(): User {
    const user = this.context.users.find(this.session.checkout.owner);
    if (user) return user;
    throw userRemoved();
  }
}
