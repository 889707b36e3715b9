import type { EventEmitter } from "node:events";
import pLimit, { type LimitFunction } from "p-limit";
import { chore } from "../async/chores.ts";
import { endsWithin } from "../async/waiting.ts";
import { mirrorName } from "../checkouts/places.ts";
import { allRepositories, type Repository } from "../config/repository-schema.ts";
import type { Config } from "../config/schema.ts";
import { logIfFault, messageOf } from "../rpc/errors.ts";
import type { GatewayEvents } from "../sessions/context.ts";
import type { TriggerContext } from "./context.ts";

const LAST_POLL_GRACE = 5000;

/** Decides when each repository's forge is read, and by which node. */
export class Polls {
  readonly sweep = chore((now) => this.startDue(now));
  /** By host. A forge wants one request at a time, and one that hangs must not hold up the others. */
  private readonly lanes = new Map<string, LimitFunction>();
  /** By repository, the poll that waits or runs here. */
  private readonly underWay = new Map<string, Promise<void>>();
  /** By repository, why its last poll failed, so that the log says it once. */
  private readonly failures = new Map<string, string>();
  /** The config that the table has been brought in step with. */
  private applied?: Config;

  constructor(private readonly context: TriggerContext & { readonly events: EventEmitter<GatewayEvents> }) {
    context.events.on("runEnded", ({ owner, repository }) => {
      if (repository !== null && context.config.repositories[repository]?.triggers?.user === owner)
        this.pollSoon(repository).catch(logIfFault);
    });
  }

  /** Makes the repository's next poll happen now, on this node or another. */
  async pollSoon(name: string): Promise<void> {
    const repository = this.polled().find((each) => each.name === name);
    if (!repository) return;
    await this.context.store.polls.makeDue(mirrorName(repository));
    this.sweep(Date.now());
  }

  /** Lets a comment that is being posted be recorded too. */
  async stop(): Promise<void> {
    await endsWithin(Promise.all(this.underWay.values()), LAST_POLL_GRACE);
  }

  private async startDue(now: number): Promise<void> {
    const { config, store, address, draining } = this.context;
    // A gateway that only checks a config does not listen.
    if (address === undefined || draining) return;
    if (this.applied !== config) await this.apply(config);
    const repositories = this.polled();
    if (repositories.length === 0) return;
    const rows = new Map((await store.polls.all()).map((row) => [row.remote, row]));
    for (const repository of repositories) {
      const { name, url, forge, triggers } = repository;
      const row = rows.get(mirrorName(repository));
      // Another node, with an older config, has removed its row or switched its triggers off.
      if (!row || (triggers && row.startedAt === null)) this.applied = undefined;
      else if (
        (row.dueAt <= now || row.dueAt > Date.now() + Number(forge?.poll)) &&
        !this.underWay.has(name)
      ) {
        const { host } = new URL(url);
        const lane = this.lanes.get(host) ?? pLimit(1);
        this.lanes.set(host, lane);
        const done = lane(() => this.poll(name)).catch(logIfFault);
        this.underWay.set(
          name,
          done.finally(() => this.underWay.delete(name)),
        );
      }
    }
  }

  /** Triggers that are put back months later must not answer all that was said meanwhile. */
  private async apply(config: Config): Promise<void> {
    const { polls } = this.context.store;
    const wanted = new Map(
      this.polled().map((each) => [mirrorName(each), each.triggers ? Date.now() : null]),
    );
    for (const { remote } of await polls.all()) if (!wanted.has(remote)) await polls.delete(remote);
    for (const [remote, startedAt] of wanted) await polls.reset(remote, startedAt);
    this.applied = config;
  }

  private async poll(name: string): Promise<void> {
    const { context, failures } = this;
    const repository = this.polled().find((each) => each.name === name);
    if (!repository?.forge || context.draining) return;
    const row = await context.store.polls.claim(mirrorName(repository), Date.now() + repository.forge.poll);
    if (!row) return;
    try {
      await (await import("./poll.ts")).poll(context, repository, row);
      if (failures.delete(name)) context.logger.info({ repository: name }, "a forge is read again");
    } catch (error) {
      logIfFault(error);
      const reason = messageOf(error);
      if (failures.get(name) !== reason)
        context.logger.warn({ repository: name, reason }, "a poll of a forge failed");
      failures.set(name, reason);
    } finally {
      await context.store.polls.release(row);
    }
  }

  private polled(): Repository[] {
    return allRepositories(this.context.config).filter(({ forge }) => forge);
  }
}
