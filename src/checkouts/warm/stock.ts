import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { DAY } from "../../../client/durations.ts";
import type { Repository } from "../../config/repository-schema.ts";
import { logIfFault, Refusal } from "../../rpc/errors.ts";
import type { CheckoutRecord } from "../../store/tables/checkouts.ts";
import type { ActingAs } from "../commands.ts";
import type { WarmContext } from "../context.ts";
import { newRecord, type Preparing, reasonToLog } from "../prepare.ts";
import type { Start } from "../remote/mirror.ts";
import { repositoryFor } from "../repositories.ts";
import type { Unowned } from "../unowned.ts";
import { recipeOf } from "./recipe.ts";
import { WarmCheckout, type Warmth } from "./warm-checkout.ts";

/** How long a user counts as having used a repository lately, and how long a warm checkout waits. */
const LIFETIME = DAY;
/** The next checkout is begun a moment later, so that it does not slow the first answer of the task before it. */
const DELAY = 2000;
/** On one node. Each user has one of them at most. */
const MAX_JOBS = 2;
/** A branch that keeps moving is followed for a fifth of the time at most. */
const REST_FACTOR = 4;

/** One user's use of one repository. */
interface Demand {
  user: string;
  repository: string;
  /** That of the latest task. */
  agent: string;
  usedAt: number;
  /** Those that no request has taken, the oldest first, each with the mirror's `tip` as it last saw that. */
  checkouts: Map<WarmCheckout, string | undefined>;
  /** One could not be made, so no other is tried before the user's next task. */
  hasFailed: boolean;
  refreshesAfter: number;
}

export interface Taken {
  record: CheckoutRecord;
  warmth: Warmth;
  /** Call it once the session has its worker, or has failed to open. */
  stopSpare(): Promise<void>;
}

/** This node's warm checkouts: when one is made, refreshed and dropped, and which one a request gets. */
export class Stock {
  private readonly demands = new Map<string, Demand>();
  /** The users for whom one is being made or refreshed. */
  private readonly jobs = new Map<string, AbortController>();
  /** One for each request that waits for its checkout. */
  private readonly waiting = new Set<{ user: string }>();
  private readonly removals = new Map<Promise<void>, string>();
  private readonly tracked = new Map<WarmCheckout, Disposable>();

  constructor(
    private readonly context: WarmContext,
    private readonly unowned: Unowned,
  ) {}

  /** Begins no work for this user until the result is disposed of. */
  holdBack(user: string): Disposable {
    const request = { user };
    this.waiting.add(request);
    return { [Symbol.dispose]: () => void this.waiting.delete(request) };
  }

  /** A task has started. */
  noteUse({ user, agent }: ActingAs, repository: string): void {
    const names = { user: user.name, repository, agent };
    const recipe = recipeOf(this.context, names);
    if (!recipe) return;
    const key = keyOf(names);
    const demand = this.demands.get(key) ?? { checkouts: new Map(), refreshesAfter: 0 };
    const renewed = Object.assign(demand, names, { usedAt: Date.now(), hasFailed: false });
    this.demands.set(key, renewed);
    // One that was set up for an agent with another sandbox makes room.
    const misfit = [...renewed.checkouts.keys()].find(
      (each) => !isDeepStrictEqual(each.madeFor.recipe, recipe),
    );
    if (misfit) this.drop(renewed, misfit, "its user has changed to another agent");
    setTimeout(() => this.sweep(Date.now()), DELAY + 1).unref();
  }

  /** Undefined if the request needs a new clone. It throws only if the request is cancelled. */
  async take(opening: Preparing, repository: Repository, start: Start): Promise<Taken | undefined> {
    const names = { user: opening.user.name, repository: repository.name, agent: opening.agent };
    const demand = this.demands.get(keyOf(names));
    if (!demand) return undefined;
    const recipe = recipeOf(this.context, names);
    const fitting = [...demand.checkouts.keys()].filter((each) =>
      isDeepStrictEqual(each.madeFor.recipe, recipe),
    );
    // To wait for the `setup` of another commit, and then repeat it, would take longer than to start afresh.
    const checkout =
      fitting.find(({ work }) => !work) ?? fitting.find(({ work }) => work?.commit === start.commit);
    if (!checkout) return undefined;
    demand.checkouts.delete(checkout);
    try {
      const warmth = await checkout.take(opening, repository, start);
      this.untrack(checkout);
      return { record: checkout.record, warmth, stopSpare: () => checkout.stopSpare() };
    } catch (error) {
      if (!opening.signal.aborted) logIfFault(error);
      const removed = this.remove(checkout, reasonToLog(error));
      if (opening.signal.aborted) await removed;
      opening.signal.throwIfAborted();
      return undefined;
    }
  }

  /** Drops what is out of date, and begins the work that is due. Call it after a reload too. */
  sweep(now: number): void {
    for (const [key, demand] of this.demands) {
      for (const [index, checkout] of [...demand.checkouts.keys()].reverse().entries()) {
        const reason = this.whyOutdated(demand, checkout, index, now);
        if (reason) this.drop(demand, checkout, reason);
      }
      if (now - demand.usedAt <= LIFETIME && recipeOf(this.context, demand)) this.beginWork(demand, now);
      else this.forget(key, demand, "it is no longer wanted");
    }
  }

  /** Removes a user's, or everyone's, until their next task. False if there were none. */
  async clear(reason: string, user?: string): Promise<boolean> {
    const isMeant = (name: string) => user === undefined || name === user;
    for (const [name, job] of this.jobs) if (isMeant(name)) job.abort(new Refusal("checkout_failed", reason));
    for (const [key, demand] of this.demands) if (isMeant(demand.user)) this.forget(key, demand, reason);
    const removals = [...this.removals].filter(([, name]) => isMeant(name)).map(([removal]) => removal);
    await Promise.all(removals);
    return removals.length > 0;
  }

  private whyOutdated(
    demand: Demand,
    checkout: WarmCheckout,
    newer: number,
    now: number,
  ): string | undefined {
    const { agent, recipe } = checkout.madeFor;
    if (!isDeepStrictEqual(recipe, recipeOf(this.context, { ...demand, agent })))
      return "the config has changed";
    if (newer >= (this.context.config.repositories[demand.repository]?.warm ?? 0)) return "fewer are wanted";
    return now - checkout.madeAt > LIFETIME ? "it has waited for a day" : undefined;
  }

  private beginWork(demand: Demand, now: number): void {
    const { config, users, mirrors, draining, logger } = this.context;
    const user = users.peek(demand.user);
    if (!user || draining || demand.hasFailed || now - demand.usedAt < DELAY) return;
    if (this.jobs.size >= MAX_JOBS || this.jobs.has(user.name)) return;
    if ([...this.waiting].some((request) => request.user === user.name)) return;
    const repository = repositoryFor(config, user, demand.repository);
    const { tip } = mirrors.of(repository);
    const [behind] = [...demand.checkouts].find(([, seen]) => seen !== tip) ?? [];
    const isShort = demand.checkouts.size < repository.warm;
    if (!isShort && !(behind && now >= demand.refreshesAfter)) return;

    const stop = new AbortController();
    const caller = { user, agent: demand.agent, signal: stop.signal };
    const work =
      isShort || !behind
        ? this.make(demand, caller, repository)
        : this.refresh(demand, behind, repository, stop.signal);
    work
      .catch((error: unknown) => {
        if (stop.signal.aborted) return;
        logIfFault(error);
        demand.hasFailed = true;
        const fields = { user: user.name, repository: repository.name, reason: reasonToLog(error) };
        logger.warn(fields, "no warm checkout was made");
      })
      .then(() => {
        demand.refreshesAfter = Math.max(
          demand.refreshesAfter,
          Date.now() + REST_FACTOR * (Date.now() - now),
        );
        this.jobs.delete(user.name);
        this.sweep(Date.now());
      })
      .catch(logIfFault);
    this.jobs.set(user.name, stop);
  }

  /** It fetches nothing, since a fetch in the background would hold up the next request's. */
  private async make(demand: Demand, caller: ActingAs & { signal: AbortSignal }, repository: Repository) {
    const { context } = this;
    const { user, agent, signal } = caller;
    const recipe = recipeOf(context, demand);
    const mirror = context.mirrors.of(repository);
    const { tip } = mirror;
    await this.checkRoom(caller, repository);
    const start = await mirror.find(undefined, { signal });
    signal.throwIfAborted();
    const record = await newRecord(user, repository, start, randomUUID());
    if (this.demands.get(keyOf(demand)) !== demand) return;
    if (!recipe || !isDeepStrictEqual(recipe, recipeOf(context, demand))) return;
    const checkout = new WarmCheckout(context, this.unowned, { user, agent, recipe }, repository, record);
    demand.checkouts.set(checkout, tip);
    // When a user has taken too much of the machine, their warm checkouts go with their programs.
    const stop = (reason: Error) => {
      demand.hasFailed = true;
      checkout.interrupt(reason);
      this.drop(demand, checkout, reason.message);
    };
    this.tracked.set(checkout, context.resources.track({ user, stop }));
    try {
      await checkout.make();
      this.logReady(checkout);
    } catch (error) {
      // Otherwise it has been dropped, or a request has taken it over.
      if (this.drop(demand, checkout, "it could not be made")) throw error;
    }
  }

  private async refresh(demand: Demand, checkout: WarmCheckout, repository: Repository, signal: AbortSignal) {
    const mirror = this.context.mirrors.of(repository);
    demand.checkouts.set(checkout, mirror.tip);
    const start = await mirror.find(undefined, { signal });
    if (!demand.checkouts.has(checkout) || start.commit === checkout.record.commit) return;
    try {
      await checkout.refresh(repository, start);
      this.logReady(checkout);
    } catch (error) {
      logIfFault(error);
      this.drop(demand, checkout, reasonToLog(error));
    }
  }

  /** Throws unless there is room for two more like the user's largest, so that this one leaves some for their work. */
  private async checkRoom({ user }: ActingAs, { name }: Repository): Promise<void> {
    const { store, resources } = this.context;
    const alike = (await store.checkouts.ofOwner(user.name)).filter(
      ({ record }) => record.repository === name,
    );
    await resources.admit(user, 2 * alike.reduce((most, { bytes }) => Math.max(most, bytes), 0));
  }

  private forget(key: string, demand: Demand, reason: string): void {
    this.demands.delete(key);
    for (const checkout of demand.checkouts.keys()) this.drop(demand, checkout, reason);
  }

  /** False if it was no longer in stock. */
  private drop(demand: Demand, checkout: WarmCheckout, reason: string): boolean {
    const wasInStock = demand.checkouts.delete(checkout);
    if (wasInStock) void this.remove(checkout, reason);
    return wasInStock;
  }

  private remove(checkout: WarmCheckout, reason: string): Promise<void> {
    const { owner: user, repository, sessionId: session } = checkout.record;
    this.untrack(checkout);
    const removal = checkout
      .remove()
      .catch(logIfFault)
      .then(() => {
        this.removals.delete(removal);
        this.context.logger.info({ user, repository, session, reason }, "a warm checkout was dropped");
      });
    this.removals.set(removal, user);
    return removal;
  }

  private untrack(checkout: WarmCheckout): void {
    this.tracked.get(checkout)?.[Symbol.dispose]();
    this.tracked.delete(checkout);
  }

  private logReady({ record: { owner: user, repository, sessionId: session, commit } }: WarmCheckout): void {
    this.context.logger.info({ user, repository, session, commit }, "a warm checkout is ready");
  }
}

function keyOf({ user, repository }: Pick<Demand, "user" | "repository">): string {
  return `${repository}/${user}`;
}
