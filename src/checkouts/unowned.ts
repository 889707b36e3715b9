import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import path from "node:path";
import { HOUR } from "../../client/durations.ts";
import { chore } from "../async/chores.ts";
import { onAbort } from "../async/waiting.ts";
import { removeTree } from "../environments/run.ts";
import { logIfFault, messageOf } from "../rpc/errors.ts";
import type { CheckoutRecord, CheckoutTable } from "../store/tables/checkouts.ts";
import type { User } from "../users/user.ts";
import type { WarmContext } from "./context.ts";
import { markUnwanted, removeFolders, removeMarker } from "./folder.ts";
import {
  checkoutFolder,
  checkpointsFolder,
  draftsFolder,
  mirrorFolder,
  SEAL_FOLDER,
  unwantedMarker,
} from "./places.ts";
import { sweepHalfWritten } from "./undo/packing.ts";
import { WorkTree } from "./work-tree.ts";

/** Stores the session. Until it has, only this process knows that the checkout is wanted. */
export type Adopt = (record: CheckoutRecord) => Promise<void>;

/** The checkouts that have no session. Each one gets a session or is removed, whatever fails or crashes meanwhile. */
export class Unowned {
  private readonly table: CheckoutTable;
  /** The ids of those that this process is making, keeping warm or removing. */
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

  constructor(private readonly context: WarmContext) {
    this.table = context.store.checkouts;
  }

  /** Writes its row, which comes before its first file. Call `handOver` or `remove` next. */
  add(record: CheckoutRecord): Promise<void> {
    this.inHand.add(record.sessionId);
    return this.table.add(record);
  }

  /** Adds it, and has `fill` make its files. If that fails, it is removed. */
  async make(
    { user, signal }: { user: User; signal: AbortSignal },
    record: CheckoutRecord,
    fill: (signal: AbortSignal) => Promise<void>,
  ): Promise<void> {
    const stop = new AbortController();
    using _watch = onAbort(signal, (reason) => stop.abort(reason));
    using _tracked = this.context.resources.track({ user, stop: (reason) => stop.abort(reason) });
    try {
      await this.add(record);
      await fill(stop.signal);
    } catch (error) {
      await this.remove(record);
      throw error;
    }
  }

  /** Gives a checkout to its session, or removes it if the session cannot be stored. */
  async handOver(record: CheckoutRecord, adopt: Adopt): Promise<void> {
    try {
      await adopt(record);
    } catch (error) {
      await this.remove(record);
      throw error;
    }
    await removeMarker(record).catch(logIfFault);
    this.inHand.delete(record.sessionId);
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

  /** False if it failed. Its row stays until its files are gone, so the sweep tries again. */
  async remove(record: CheckoutRecord): Promise<boolean> {
    const { owner: user, sessionId: session } = record;
    this.inHand.add(session);
    try {
      // A worker that is leaving may still write in the checkout's home.
      const task = { folder: checkoutFolder(record) };
      await Promise.all(this.context.pools.all().map((pool) => pool.stopTask(task)));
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

  private async removeIfUnwanted(record: CheckoutRecord): Promise<void> {
    const folder = checkoutFolder(record);
    // An agent can remove a warm checkout's marker, but not its seal.
    const signs = [
      unwantedMarker(record),
      path.join(checkpointsFolder(this.context.config, record), SEAL_FOLDER),
    ];
    if (this.unwanted.has(record.sessionId) || signs.some(existsSync) || !existsSync(folder))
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
