import { hash } from "node:crypto";
import type { Logger } from "pino";
import { DAY, HOUR } from "../../client/durations.ts";
import { chore } from "../async/chores.ts";
import { signingKeyOf } from "../config/callbacks-schema.ts";
import type { EventType, NotificationTarget } from "../config/notification-schema.ts";
import { consoleUrl } from "../config/resolve.ts";
import type { Config } from "../config/schema.ts";
import type { Sql } from "../store/sql.ts";
import type { Store } from "../store/store.ts";
import type { NotificationRow } from "../store/tables/notifications.ts";
import { Deliveries, type Delivery } from "../webhooks/deliveries.ts";
import type { Message } from "./messages.ts";
import { slackBody } from "./slack.ts";

/** Past the last retry. */
const KEPT_FOR = 5 * DAY;

interface NotificationsContext {
  readonly config: Config;
  /** Where the gateway listens. */
  readonly address?: string;
  readonly store: Store;
  readonly logger: Logger;
}

/** Stores a message for each of the config's targets that wants it, and sends what is stored. */
export class Notifications {
  private readonly deliveries = new Deliveries((now, perTarget) => this.due(now, perTarget));
  private readonly prune = chore(
    (now) => this.context.store.notifications.deleteExpired(now),
    () => HOUR,
  );

  constructor(private readonly context: NotificationsContext) {}

  isWanted(type: EventType): boolean {
    return this.targetsOf(type).length > 0;
  }

  /** For the write of what it tells about. Call `sendDue` after that. It is sent once until `keptUntil`. */
  insertions(message: Message, keptUntil = 0): Sql[] {
    const { config, address, store } = this.context;
    const { type, key, user, page, data } = message;
    const url = consoleUrl(config, address, page);
    return this.targetsOf(type).map((target) =>
      store.notifications.insertion({
        id: hash("sha256", JSON.stringify([idOf(target), type, key]), "base64url"),
        target: idOf(target),
        owner: user,
        keptUntil: Math.max(keptUntil, Date.now() + KEPT_FOR),
        body: JSON.stringify(
          target.format === "slack"
            ? slackBody(message, url)
            : { type, timestamp: new Date(), data: { ...data, url } },
        ),
      }),
    );
  }

  async send(message: Message, keptUntil?: number): Promise<void> {
    await Promise.all(this.insertions(message, keptUntil).map((each) => this.context.store.db.write(each)));
    this.sendDue();
  }

  sendDue(): void {
    if (this.context.config.notifications.length > 0) this.deliveries.sendDue();
  }

  sweep(now: number): void {
    this.sendDue();
    this.prune(now);
  }

  stop(): Promise<void> {
    return this.deliveries.stop();
  }

  /** Whoever hears of runs also hears that a schedule has paused, since silence would pass for success. */
  private targetsOf(type: EventType): NotificationTarget[] {
    return this.context.config.notifications.filter(
      ({ events }) => events.includes(type) || (type === "schedule.paused" && events.includes("run.done")),
    );
  }

  /** What is stored for a target that has left the config stays unsent, and expires. */
  private async due(now: number, perTarget: number): Promise<Delivery[]> {
    const { config, store } = this.context;
    const ofTarget = async (target: NotificationTarget, index: number) =>
      (await store.notifications.due(idOf(target), now, perTarget)).map((row) =>
        this.deliveryOf(row, target, index),
      );
    return (await Promise.all(config.notifications.map(ofTarget))).flat();
  }

  private deliveryOf(row: NotificationRow, target: NotificationTarget, index: number): Delivery {
    const { config, store, logger } = this.context;
    const { id, body, attempts } = row;
    const secret = target.format === "json" ? (target.secret ?? config.callbacks?.secret) : undefined;
    return {
      id,
      group: row.target,
      since: row.createdAt,
      attempts,
      claim: (until) => store.notifications.claim(row, until),
      prepare: async () => ({
        url: new URL(target.url),
        id,
        body,
        key: secret ? signingKeyOf(secret) : undefined,
      }),
      async settle(nextAt, reason) {
        await store.notifications.settle(id, nextAt);
        if (reason === undefined) return;
        const fields = { target: `notifications[${index}]`, attempt: attempts + 1, reason };
        logger.warn(fields, nextAt === null ? "a notification was given up" : "a notification failed");
      },
    };
  }
}

/** A chat's URL is its password, so it is never stored or logged. */
function idOf({ url, format }: NotificationTarget): string {
  return hash("sha256", `${format} ${url}`, "base64url");
}
