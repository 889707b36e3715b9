import { isDeepStrictEqual } from "node:util";
import { ignore, onAbort } from "../../async/waiting.ts";
import type { Repository } from "../../config/repository-schema.ts";
import { Refusal } from "../../rpc/errors.ts";
import type { CheckoutRecord } from "../../store/tables/checkouts.ts";
import { recordSetup } from "../candidate/setup.ts";
import type { ActingAs } from "../commands.ts";
import type { CheckoutContext, WarmContext } from "../context.ts";
import { ownIgnoreRules } from "../own-settings.ts";
import { type Preparing, prepare, setUp } from "../prepare.ts";
import type { OnProgress } from "../progress.ts";
import type { Start } from "../remote/mirror.ts";
import { taskOf } from "../task.ts";
import { takeCheckpoint } from "../undo/checkpoint.ts";
import type { Unowned } from "../unowned.ts";
import { WorkTree } from "../work-tree.ts";
import { fetchInto, planMove, switchTo } from "./move.ts";
import { inspect, seal, unseal } from "./seal.ts";

/** What a task had to wait for: nothing, a move to its commit, or that and `setup`. */
export type Warmth = "warm" | "moved" | "set_up_again";

/** One checkout that is prepared before a session asks for it, under the id which that session will get. */
export class WarmCheckout {
  readonly madeAt = Date.now();
  /** Present while it is being made or refreshed, with the commit that it will then be at. */
  work?: { commit: string | null; done: Promise<void> };
  private readonly stop = new AbortController();
  private spare?: AsyncDisposable;
  /** The mirror's `version` and default branch, and the user's own ignore rules, as the checkout has them. */
  private has: { version?: string; defaultBranch: string; ignored?: string };
  /** Its ignored files may hold what neither the clone nor `setup` wrote. */
  private isUsed = false;
  private progress?: Parameters<OnProgress>[0];
  private onProgress?: OnProgress;

  constructor(
    private readonly context: WarmContext,
    private readonly unowned: Unowned,
    readonly madeFor: ActingAs & { recipe: object },
    private readonly repository: Repository,
    public record: CheckoutRecord,
  ) {
    this.has = { defaultBranch: record.ref };
  }

  make(): Promise<void> {
    return this.inBackground(this.record, async (context, preparing) => {
      this.has.version = context.mirrors.of(this.repository).version;
      this.has.ignored = await ownIgnoreRules(context, preparing.user);
      await this.unowned.add(this.record);
      await prepare(context, preparing, this.repository, this.record);
      // The first one reads every file, which the first turn is then spared.
      if (!this.repository.setup) await takeCheckpoint(this.workTree(context));
    });
  }

  /** Fails where `setup` would have to run again. Nobody waits, so a new checkout is better then. */
  refresh(repository: Repository, start: Start): Promise<void> {
    return this.inBackground(start, async (context, preparing) => {
      await this.bringTo(context, preparing, repository, start, { maySetUp: false });
    });
  }

  /** Waits for the work that is under way, and brings it to where the session is to start. If that fails, remove it. */
  async take(opening: Preparing, repository: Repository, start: Start): Promise<Warmth> {
    using _watch = onAbort(opening.signal, (reason) => this.stop.abort(reason));
    this.onProgress = opening.onProgress;
    if (this.work && this.progress) opening.onProgress(this.progress);
    await this.work?.done;
    if (opening.agent !== this.madeFor.agent) await this.stopSpare();
    const preparing = { ...opening, signal: this.stop.signal };
    const warmth = await this.bringTo(this.context, preparing, repository, start, { maySetUp: true });
    await unseal(this.workTree(this.context));
    return warmth;
  }

  /** It leaves the spare alone if the session has taken that. */
  async stopSpare(): Promise<void> {
    const { spare } = this;
    this.spare = undefined;
    await spare?.[Symbol.asyncDispose]();
  }

  /** Ends the work on it, and so fails whoever waits for that. */
  interrupt(reason: unknown): void {
    this.stop.abort(reason);
  }

  async remove(): Promise<void> {
    this.interrupt(unusable("it is no longer wanted"));
    await this.work?.done.catch(ignore);
    await this.stopSpare();
    await this.unowned.remove(this.record);
  }

  private inBackground(
    { commit }: Start,
    work: (context: CheckoutContext, preparing: Preparing) => Promise<void>,
  ): Promise<void> {
    const { background, pools } = this.context;
    const { user, agent } = this.madeFor;
    const onProgress: OnProgress = (progress) => {
      this.progress = progress;
      this.onProgress?.(progress);
    };
    this.progress = undefined;
    const done = work(background, { user, agent, signal: this.stop.signal, onProgress }).then(async () => {
      await seal(this.workTree(background));
      this.stop.signal.throwIfAborted();
      this.spare ??= pools.get(user, agent).prepare(user, taskOf(background.config, this.record));
      this.work = undefined;
    });
    this.work = { commit, done };
    return done;
  }

  private async bringTo(
    context: CheckoutContext,
    preparing: Preparing,
    repository: Repository,
    start: Start,
    { maySetUp }: { maySetUp: boolean },
  ): Promise<Warmth> {
    const { version, defaultBranch } = context.mirrors.of(repository);
    const before = this.workTree(context);
    const isThere = start.commit === this.record.commit && start.ref === this.record.ref;
    // The agent, and what `start` has left running, may have read the files.
    if (start.commit !== this.record.commit) await this.stopSpare();
    const [condition, ignored, plan] = await Promise.all([
      inspect(before, repository),
      ownIgnoreRules(context, preparing.user),
      isThere ? undefined : planMove(before, repository, start),
    ]);
    if (condition === "changed") throw unusable("its files were changed while it waited");
    this.isUsed ||= condition === "used";
    const wanted = { version, defaultBranch, ignored };
    if (plan?.effort === "clone" || !isDeepStrictEqual({ ...this.has, version }, wanted))
      throw unusable("only a new clone gives the wanted files");
    if (plan || version !== this.has.version) await fetchInto(before, start.commit);
    this.has = wanted;
    if (!plan) return "warm";

    const isMoved =
      plan.effort === "git" && (await switchTo(before, start, plan.changed, { discards: false }));
    if (!isMoved) {
      if (!maySetUp) throw unusable("its setup is out of date");
      // `setup` gets secrets that the user's agents do not, so it runs no file that one of them may have written.
      if (this.isUsed) throw unusable("its setup is out of date, and its ignored files were changed");
      await switchTo(before, start, plan.changed, { discards: true });
    }
    this.record = { ...this.record, ...start };
    await context.store.checkouts.update(this.record);
    const after = this.workTree(context);
    if (repository.setup && isMoved) await after.records.save("after setup", await recordSetup(after));
    else if (repository.setup) await setUp(context, after, repository.setup, preparing);
    return isMoved ? "moved" : "set_up_again";
  }

  private workTree(context: CheckoutContext): WorkTree {
    return new WorkTree(context, this.record, { name: "The warm checkout", signal: this.stop.signal });
  }
}

function unusable(reason: string): Refusal {
  return new Refusal("checkout_failed", reason);
}
