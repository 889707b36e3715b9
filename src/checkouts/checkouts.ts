import { existsSync } from "node:fs";
import { mkdir, readdir, realpath, stat } from "node:fs/promises";
import path from "node:path";
import type { CheckoutRequest } from "../../client/checkouts.ts";
import { HOUR } from "../../client/durations.ts";
import { chore } from "../async/chores.ts";
import { onAbort } from "../async/waiting.ts";
import type { Repository } from "../config/repository-schema.ts";
import { removeTree } from "../environments/run.ts";
import type { CheckoutPlace } from "../resources/resources.ts";
import { logIfFault, messageOf, Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord, CheckoutTable } from "../store/tables/checkouts.ts";
import { recordSetup } from "./candidate/setup.ts";
import { type ActingAs, runCommand } from "./commands.ts";
import type { CheckoutContext } from "./context.ts";
import { cloneInto, copyInto, markUnwanted, removeFolders, removeMarker } from "./folder.ts";
import { ownIgnoreRules } from "./own-settings.ts";
import { checkoutFolder, checkpointsFolder, draftsFolder, mirrorFolder, unwantedMarker } from "./places.ts";
import { inTurn, messageIn } from "./programs.ts";
import { type OnProgress, startStep } from "./progress.ts";
import { listRemote } from "./remote/read-remote.ts";
import { checkRef, defaultBranch, repositoryFor } from "./repositories.ts";
import { sweepHalfWritten } from "./undo/packing.ts";
import { WorkTree } from "./work-tree.ts";

/** The session that a checkout is for. */
export interface Opening extends ActingAs {
  sessionId: string;
  signal: AbortSignal;
  onProgress: OnProgress;
}

/** Stores the session. Until it has, only this process knows that the checkout is wanted. */
type Adopt = (record: CheckoutRecord) => Promise<void>;

/** Makes and removes checkouts. */
export class Checkouts {
  private readonly table: CheckoutTable;
  /** The ids of the sessions whose checkouts this process is making or removing. */
  private readonly inHand = new Set<string>();
  /** Those whose removal has failed. On a full disk they have no marker to say so. */
  private readonly unwanted = new Set<string>();
  /** Removes what a crash has left behind. */
  readonly sweep = chore((now) => this.removeLeftovers(now));
  private readonly sweepFiles = chore(
    (now) => this.removeHalfWritten(now),
    () => HOUR,
  );
  private readonly startedAt = Date.now();

  constructor(private readonly context: CheckoutContext) {
    this.table = context.store.checkouts;
  }

  /** Rejects if the repository cannot be read. Nothing is fetched. */
  async checkRemote(repository: Repository): Promise<void> {
    await listRemote(this.context, repository, { name: "Reading it" });
  }

  async create(opening: Opening, request: CheckoutRequest, adopt: Adopt): Promise<void> {
    await this.clone(opening, request, adopt).catch((error: unknown) => {
      if (error instanceof Refusal && error.status >= 422) {
        const fields = { user: opening.user.name, repository: request.repository, code: error.reason };
        // The setup's output follows the first line. It may hold a secret that the config put in the command.
        const reason = error.reason === "setup_failed" ? error.message.split("\n")[0] : error.message;
        this.context.logger.warn({ ...fields, reason }, "a checkout could not be made");
      }
      throw error;
    });
  }

  private async clone(
    opening: Opening,
    { repository: name, ref }: CheckoutRequest,
    adopt: Adopt,
  ): Promise<void> {
    const { user, sessionId, signal, onProgress } = opening;
    const { config, mirrors, shares } = this.context;
    const repository = repositoryFor(config, user, name);
    if (ref !== undefined) checkRef("ref", ref);
    const mirror = mirrors.of(repository);
    const fetching = { signal, onStderr: startStep(onProgress, "fetch") };
    await mirror.update(fetching);
    const { slowPrograms } = shares.of(user.name);
    const start = await inTurn(slowPrograms, signal, () => mirror.find(ref, fetching));
    await mkdir(user.workspace, { recursive: true });
    const record = {
      ...start,
      sessionId,
      owner: user.name,
      workspace: await realpath(user.workspace),
      mirror: mirror.name,
      repository: name,
      branch: defaultBranch(repository, sessionId),
    };
    await this.make(opening, record, adopt, async (signal) => {
      const workTree = new WorkTree(this.context, record, { name: "The clone", signal });
      const ignored = await ownIgnoreRules(this.context, user);
      await cloneInto(workTree, { url: repository.url, ignored }, startStep(onProgress, "clone"));
      if (repository.setup) await this.setUp(workTree, repository.setup, opening);
    });
  }

  /** For a fork. */
  async copy(opening: Opening, source: CheckoutRecord, adopt: Adopt): Promise<void> {
    const { context } = this;
    const { user, sessionId, onProgress } = opening;
    const branch = defaultBranch(repositoryFor(context.config, user, source.repository), sessionId);
    const record = { ...source, sessionId, branch };
    await this.make(opening, record, adopt, async (signal) => {
      const job = { name: "The copy of the checkout", signal };
      const [from, to] = [new WorkTree(context, source, job), new WorkTree(context, record, job)];
      await copyInto(to, from, startStep(onProgress, "clone"));
      await this.table.copyCheckpoints(source.sessionId, sessionId);
    });
  }

  /**
   * Removes a checkout along with its session, in an order that a crash at any point leaves whole or to the sweep.
   * False if the session is gone, and the files are not.
   */
  async removeWith(record: CheckoutRecord, deleteSession: () => Promise<void>): Promise<boolean> {
    this.inHand.add(record.sessionId);
    try {
      await markUnwanted(record);
      await deleteSession();
    } catch (error) {
      this.inHand.delete(record.sessionId);
      throw error;
    }
    return this.remove(record);
  }

  /** Where a user's checkouts take room. */
  async placesOf(user: string): Promise<CheckoutPlace[]> {
    return (await this.table.ofOwner(user)).map(({ record, bytes }) => ({
      folder: checkoutFolder(record),
      checkpoints: checkpointsFolder(this.context.config, record),
      bytes,
    }));
  }

  /** False if it failed. Its row stays until its files are gone, so the sweep tries again. */
  private async remove(record: CheckoutRecord): Promise<boolean> {
    const { owner: user, sessionId: session } = record;
    this.inHand.add(session);
    try {
      await removeFolders(new WorkTree(this.context, record, { name: "Removing the checkout" }));
      await this.table.delete(session);
      this.unwanted.delete(session);
      return true;
    } catch (error) {
      logIfFault(error);
      this.context.logger.warn({ user, session, reason: messageOf(error) }, "a checkout was not removed");
      this.unwanted.add(session);
      await markUnwanted(record);
      return false;
    } finally {
      this.inHand.delete(session);
    }
  }

  private async make(
    { user, signal }: Opening,
    record: CheckoutRecord,
    adopt: Adopt,
    fill: (signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const { resources } = this.context;
    await resources.admit(user);
    const stop = new AbortController();
    using _watch = onAbort(signal, (reason) => stop.abort(reason));
    using _tracked = resources.track({ user, stop: (reason) => stop.abort(reason) });
    this.inHand.add(record.sessionId);
    try {
      await this.table.add(record);
      await fill(stop.signal);
      await adopt(record);
      await removeMarker(record).catch(logIfFault);
    } catch (error) {
      await this.remove(record);
      throw error;
    } finally {
      this.inHand.delete(record.sessionId);
    }
  }

  private async setUp(workTree: WorkTree, command: string, opening: Opening): Promise<void> {
    const { signal, onProgress } = opening;
    const job = { name: "setup", signal, onStderr: startStep(onProgress, "setup") };
    const { exitCode, output } = await runCommand(this.context, workTree, opening, command, job);
    if (exitCode !== 0) {
      const { repository } = workTree.record;
      const message =
        `The setup of "${repository}" ended with status ${exitCode}. Mend the ref, or have the ` +
        `operator mend repositories.${repository}.setup.\n${messageIn(output)}`;
      throw new Refusal("setup_failed", message.trim(), { exitCode, output });
    }
    await workTree.records.save("after setup", await recordSetup(workTree));
  }

  private async removeIfUnwanted(record: CheckoutRecord): Promise<void> {
    const folder = checkoutFolder(record);
    if (this.unwanted.has(record.sessionId) || existsSync(unwantedMarker(record)) || !existsSync(folder))
      return void (await this.remove(record));
    const message = "a checkout is newer than the database, and has no session. Take its work, and delete it";
    this.context.logger.warn({ user: record.owner, folder }, message);
    await this.table.delete(record.sessionId);
  }

  /** A lone gateway knows that what is older than itself has no writer. Another node's may be at work for a while. */
  private async removeHalfWritten(now: number): Promise<void> {
    const { config, store, logger } = this.context;
    const before = Math.max(now - 2 * config.timeouts.checkout, store.db.node === null ? this.startedAt : 0);
    const folders = ["checkpoints", "mirrors"].map((name) => path.join(config.dataDir, name));
    // As when a checkout is deleted meanwhile. The next sweep goes on.
    await sweepHalfWritten(folders, before).catch((error: unknown) =>
      logger.debug({ reason: messageOf(error) }, "half-written checkpoints were not all removed"),
    );
  }

  private async removeLeftovers(now: number): Promise<void> {
    const { config, store } = this.context;
    // The last repository may have left the config since the crash.
    if (Object.keys(config.repositories).length === 0 && !existsSync(mirrorFolder(config, "."))) return;
    for (const record of await this.table.withoutSession()) {
      // Its session may have been stored since the list was read.
      if (!this.inHand.has(record.sessionId) && !(await store.sessions.get(record.sessionId)))
        await this.removeIfUnwanted(record);
    }
    this.sweepFiles(now);
    const drafts = draftsFolder(config);
    for (const name of await readdir(drafts).catch(() => [])) {
      const stats = await stat(path.join(drafts, name)).catch(() => undefined);
      // No node keeps one for more than the two programs of a push.
      if (stats && now - stats.mtimeMs > 3 * config.timeouts.checkout)
        await removeTree(path.join(drafts, name));
    }
  }
}
