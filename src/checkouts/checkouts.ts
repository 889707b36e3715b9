import type { CheckoutRequest } from "../../client/checkouts.ts";
import type { Repository } from "../config/repository-schema.ts";
import type { CheckoutPlace } from "../resources/resources.ts";
import { isRefusal, Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import type { User } from "../users/user.ts";
import type { WarmContext } from "./context.ts";
import { copyInto } from "./folder.ts";
import { copyHome } from "./home.ts";
import { checkoutFolder, checkpointsFolder } from "./places.ts";
import { newRecord, type Preparing, prepare, reasonToLog } from "./prepare.ts";
import { inTurn } from "./programs.ts";
import { startStep } from "./progress.ts";
import { relocate } from "./relocate.ts";
import type { Start } from "./remote/mirror.ts";
import { listRemote } from "./remote/read-remote.ts";
import { checkRef, defaultBranch, repositoryFor } from "./repositories.ts";
import { transplant, type Work } from "./transplant.ts";
import { type Adopt, Unowned } from "./unowned.ts";
import { Stock } from "./warm/stock.ts";
import { WorkTree } from "./work-tree.ts";

/** The session that a checkout is for. */
export interface Opening extends Preparing {
  /** Unless it gets a warm checkout, whose id it then takes. */
  sessionId: string;
}

/** With a `commit`, it starts there, and its changes are still measured against `ref`. */
type Wanted = CheckoutRequest & Pick<Start, "isFromFork"> & { commit?: string | null };

/** Makes and removes checkouts. */
export class Checkouts {
  private readonly stock: Stock;
  private readonly unowned: Unowned;

  constructor(private readonly context: WarmContext) {
    this.unowned = new Unowned(context);
    this.stock = new Stock(context, this.unowned);
  }

  /** Rejects if the repository cannot be read. Nothing is fetched. */
  async checkRemote(repository: Repository): Promise<void> {
    await listRemote(this.context, repository, { name: "Reading it" });
  }

  /** Dispose of the result once the session has its worker, or has failed to open. Until then a spare waits for it. */
  async create(opening: Opening, request: Wanted, adopt: Adopt): Promise<AsyncDisposable> {
    const { logger, events } = this.context;
    const { user, agent } = opening;
    const fields = { user: user.name, repository: request.repository };
    const startedAt = performance.now();
    using _held = this.stock.holdBack(user.name);
    try {
      const { repository, start } = await this.findStart(opening, request);
      // A warm checkout has been set up with `setupEnv`.
      const taken = start.isFromFork ? undefined : await this.stock.take(opening, repository, start);
      const record = taken?.record ?? (await this.clone(opening, repository, start));
      await this.unowned.handOver(record, adopt);
      const report = { agent, start: taken?.warmth ?? "cold" };
      const durationMs = Math.round(performance.now() - startedAt);
      logger.info({ ...fields, session: record.sessionId, ...report, durationMs }, "checkout made");
      events.emit("checkout", report);
      return {
        [Symbol.asyncDispose]: async () => {
          this.stock.noteUse(opening, repository.name);
          await taken?.stopSpare();
        },
      };
    } catch (error) {
      if (error instanceof Refusal && error.status >= 422)
        logger.warn(
          { ...fields, code: error.reason, reason: reasonToLog(error) },
          "a checkout could not be made",
        );
      throw error;
    }
  }

  /** The same, with the changes of another checkout in it. */
  createWith(opening: Opening, work: Work, adopt: Adopt): Promise<AsyncDisposable> {
    const { repository, ref, isFromFork } = work.source;
    const job = { name: "The copy of the changes", signal: opening.signal, user: opening.user.name };
    return this.create(opening, { repository, ref, isFromFork, commit: work.base }, async (made) => {
      await transplant(
        new WorkTree(this.context, work.source, job),
        new WorkTree(this.context, made, job),
        work,
      );
      await adopt(made);
    });
  }

  /** For a fork of a session. */
  async copy(opening: Opening, source: CheckoutRecord, adopt: Adopt): Promise<void> {
    const { context } = this;
    const { user, sessionId, onProgress } = opening;
    const branch = defaultBranch(
      repositoryFor(context.config, user, source.repository),
      sessionId,
      source.isFromFork,
    );
    const record = { ...source, sessionId, branch };
    await this.admit(user);
    await this.unowned.make(opening, record, async (signal) => {
      const job = { name: "The copy of the checkout", signal };
      const [from, to] = [new WorkTree(context, source, job), new WorkTree(context, record, job)];
      await copyInto(to, from, startStep(onProgress, "clone"));
      await copyHome(to, from);
      await relocate(to, from);
      await context.store.checkouts.copyCheckpoints(source.sessionId, sessionId);
    });
    await this.unowned.handOver(record, adopt);
  }

  /** Removes a checkout along with its session. False if the session is gone, and the files are not. */
  removeWith(record: CheckoutRecord, deleteSession: () => Promise<void>): Promise<boolean> {
    return this.unowned.removeWith(record, deleteSession);
  }

  /** Where a user's checkouts take room. */
  async placesOf(user: string): Promise<CheckoutPlace[]> {
    return (await this.context.store.checkouts.ofOwner(user)).map(({ record, bytes }) => ({
      folder: checkoutFolder(record),
      checkpoints: checkpointsFolder(this.context.config, record),
      bytes,
    }));
  }

  /** Removes a user's warm checkouts, or everyone's, until their next task. False if there were none. */
  dropWarm(reason: string, user?: string): Promise<boolean> {
    return this.stock.clear(reason, user);
  }

  /** Drops the warm checkouts that a reload has put out of date. */
  reconfigure(): void {
    this.stock.sweep(Date.now());
  }

  sweep(now: number): void {
    this.unowned.sweep(now);
    this.stock.sweep(now);
  }

  private async findStart(
    { user, signal, onProgress }: Opening,
    { repository: name, ref, commit, isFromFork }: Wanted,
  ): Promise<{ repository: Repository; start: Start }> {
    const { config, mirrors, shares } = this.context;
    const repository = repositoryFor(config, user, name);
    if (ref !== undefined) checkRef("ref", ref);
    const mirror = mirrors.of(repository);
    const fetching = { signal, onStderr: startStep(onProgress, "fetch") };
    await mirror.update(fetching);
    const { slowPrograms } = shares.of(user.name);
    const found = await inTurn(slowPrograms, signal, () => mirror.find(commit ?? ref, fetching));
    return {
      repository,
      start: { ...found, ...(commit && ref && { ref }), ...(isFromFork && { isFromFork }) },
    };
  }

  private async clone(opening: Opening, repository: Repository, start: Start): Promise<CheckoutRecord> {
    const record = await newRecord(opening.user, repository, start, opening.sessionId);
    await this.admit(opening.user);
    await this.unowned.make(opening, record, (signal) =>
      prepare(this.context, { ...opening, signal }, repository, record),
    );
    return record;
  }

  /** Throws unless the user has room for another checkout. Their warm ones give way first. */
  private async admit(user: User): Promise<void> {
    const { resources } = this.context;
    await resources.admit(user).catch(async (error: unknown) => {
      if (!isRefusal(error, "quota_exceeded")) throw error;
      if (!(await this.stock.clear("its user needs the room", user.name))) throw error;
      await resources.admit(user);
    });
  }
}
