import { existsSync } from "node:fs";
import { mkdir, readdir, realpath, stat } from "node:fs/promises";
import path from "node:path";
import type { CheckoutRequest } from "../../client/checkouts.ts";
import { removeTree } from "../launch/home.ts";
import { chore } from "../rpc/chores.ts";
import { logIfFault, messageOf, Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/checkouts.ts";
import { Checkpoints } from "./checkpoints.ts";
import { type ActingAs, runCommand } from "./commands.ts";
import type { CheckoutContext } from "./context.ts";
import { cloneInto, copyInto, removeFolders } from "./folder.ts";
import { Mirror } from "./mirror.ts";
import { draftsFolder, mirrorFolder } from "./places.ts";
import { inTurn, lastWords } from "./programs.ts";
import { type OnProgress, startStep } from "./progress.ts";
import { checkRef, defaultBranch, type Repository, repositoryFor } from "./repositories.ts";
import { snapshot } from "./snapshots.ts";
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
  private readonly mirrors = new Map<string, Mirror>();
  /** The ids of the sessions whose checkouts this process is making or removing. */
  private readonly inHand = new Set<string>();
  /** Removes what a crash has left behind. */
  readonly sweep = chore((now) => this.removeLeftovers(now));

  constructor(private readonly context: CheckoutContext) {}

  async create(opening: Opening, { repository: name, ref }: CheckoutRequest, adopt: Adopt): Promise<void> {
    const { user, sessionId, signal, onProgress } = opening;
    const repository = repositoryFor(this.context.config, user, name);
    if (ref !== undefined) checkRef("ref", ref);
    const mirror = this.mirrorOf(repository);
    const fetching = { signal, onStderr: startStep(onProgress, "fetch") };
    await mirror.update(repository, fetching);
    const { slowPrograms } = this.context.shares.of(user.name);
    const start = await inTurn(slowPrograms, signal, () => mirror.find(repository, ref, fetching));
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
    await this.make(record, adopt, async (tree) => {
      await cloneInto(tree, repository.url, { signal, onStderr: startStep(onProgress, "clone") });
      if (repository.setup) await this.setUp(tree, repository.setup, opening);
    });
  }

  /** For a fork. */
  async copy(
    { user, sessionId, signal, onProgress }: Opening,
    source: CheckoutRecord,
    adopt: Adopt,
  ): Promise<void> {
    const { context } = this;
    const branch = defaultBranch(repositoryFor(context.config, user, source.repository), sessionId);
    await this.make({ ...source, sessionId, branch }, adopt, async (tree) => {
      await copyInto(tree, new WorkTree(context, source), {
        signal,
        onStderr: startStep(onProgress, "clone"),
      });
      await context.store.checkouts.copyCheckpoints(source.sessionId, sessionId);
    });
  }

  /** Never fails: its row stays until its files are gone, so the sweep tries again. */
  async remove(record: CheckoutRecord): Promise<void> {
    const { owner: user, sessionId: session } = record;
    this.inHand.add(session);
    try {
      await removeFolders(new WorkTree(this.context, record));
      await this.context.store.checkouts.delete(session);
    } catch (error) {
      logIfFault(error);
      this.context.logger.warn({ user, session, reason: messageOf(error) }, "a checkout was not removed");
    } finally {
      this.inHand.delete(session);
    }
  }

  private async make(
    record: CheckoutRecord,
    adopt: Adopt,
    fill: (tree: WorkTree) => Promise<void>,
  ): Promise<void> {
    this.inHand.add(record.sessionId);
    try {
      await this.context.store.checkouts.add(record);
      await fill(new WorkTree(this.context, record));
      await adopt(record);
    } catch (error) {
      await this.remove(record);
      throw error;
    } finally {
      this.inHand.delete(record.sessionId);
    }
  }

  private async setUp(tree: WorkTree, command: string, opening: Opening): Promise<void> {
    const { sessionId, signal, onProgress } = opening;
    const job = { name: "setup", signal, onStderr: startStep(onProgress, "setup") };
    const { exitCode, output } = await runCommand(tree, opening, command, job);
    if (exitCode !== 0) {
      const message =
        `The setup of "${tree.record.repository}" ended with status ${exitCode}. Mend the ref, or have the ` +
        `operator mend repositories.${tree.record.repository}.setup.\n${lastWords(output)}`;
      throw new Refusal("setup_failed", message.trim(), { exitCode, output });
    }
    const checkpoints = new Checkpoints(this.context.store.checkouts, sessionId);
    await checkpoints.save("after", "setup", await snapshot(tree, signal));
  }

  private mirrorOf(repository: Repository): Mirror {
    const name = Mirror.nameFor(repository);
    const mirror = this.mirrors.get(name) ?? new Mirror(this.context, name);
    this.mirrors.set(name, mirror);
    return mirror;
  }

  private async removeLeftovers(now: number): Promise<void> {
    const { config, store } = this.context;
    // The last repository may have left the config since the crash.
    if (Object.keys(config.repositories).length === 0 && !existsSync(mirrorFolder(config, "."))) return;
    for (const record of await store.checkouts.withoutSession()) {
      // Its session may have been stored since the list was read.
      if (!this.inHand.has(record.sessionId) && !(await store.sessions.get(record.sessionId)))
        await this.remove(record);
    }
    const drafts = draftsFolder(config);
    for (const name of await readdir(drafts).catch(() => [])) {
      const stats = await stat(path.join(drafts, name)).catch(() => undefined);
      // No node keeps one for more than the two programs of a push.
      if (stats && now - stats.mtimeMs > 3 * config.timeouts.checkout)
        await removeTree(path.join(drafts, name));
    }
  }
}
