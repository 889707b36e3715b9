import type { CheckoutRequest } from "../../client/checkouts.ts";
import type { Repository } from "../config/repository-schema.ts";
import type { CheckoutPlace } from "../resources/resources.ts";
import { Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import type { CheckoutContext } from "./context.ts";
import { copyInto } from "./folder.ts";
import { checkoutFolder, checkpointsFolder } from "./places.ts";
import { newRecord, type Preparing, prepare } from "./prepare.ts";
import { inTurn } from "./programs.ts";
import { startStep } from "./progress.ts";
import { listRemote } from "./remote/read-remote.ts";
import { checkRef, defaultBranch, repositoryFor } from "./repositories.ts";
import { type Adopt, Unowned } from "./unowned.ts";
import { WorkTree } from "./work-tree.ts";

/** The session that a checkout is for. */
export interface Opening extends Preparing {
  sessionId: string;
}

/** Makes and removes checkouts. */
export class Checkouts {
  private readonly unowned: Unowned;

  constructor(private readonly context: CheckoutContext) {
    this.unowned = new Unowned(context);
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
    const record = await newRecord(user, repository, start, sessionId);
    await this.context.resources.admit(user);
    await this.unowned.make(opening, record, (signal) =>
      prepare(this.context, { ...opening, signal }, repository, record),
    );
    await this.unowned.handOver(record, adopt);
  }

  /** For a fork. */
  async copy(opening: Opening, source: CheckoutRecord, adopt: Adopt): Promise<void> {
    const { context } = this;
    const { user, sessionId, onProgress } = opening;
    const branch = defaultBranch(repositoryFor(context.config, user, source.repository), sessionId);
    const record = { ...source, sessionId, branch };
    await context.resources.admit(user);
    await this.unowned.make(opening, record, async (signal) => {
      const job = { name: "The copy of the checkout", signal };
      const [from, to] = [new WorkTree(context, source, job), new WorkTree(context, record, job)];
      await copyInto(to, from, startStep(onProgress, "clone"));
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

  sweep(now: number): void {
    this.unowned.sweep(now);
  }
}
