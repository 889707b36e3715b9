import { hash } from "node:crypto";
import type { Logger } from "pino";
import { type Schedule, wentWell } from "../../client/runs.ts";
import { chore } from "../async/chores.ts";
import { clip } from "../audit.ts";
import { nextTime } from "../config/cron.ts";
import { repositoriesIn, type ScheduleConfig } from "../config/schedule-schema.ts";
import type { Config } from "../config/schema.ts";
import { schedulePaused } from "../notifications/messages.ts";
import type { Notifications } from "../notifications/notifications.ts";
import { Refusal } from "../rpc/errors.ts";
import { canonicalJson } from "../rpc/message.ts";
import { queuedRunOf } from "../runs/request.ts";
import { summariesOf } from "../runs/results.ts";
import type { Runs } from "../runs/runs.ts";
import { shuttingDown } from "../sessions/refusals.ts";
import type { Sql } from "../store/sql.ts";
import type { Store } from "../store/store.ts";
import type { ScheduleRow } from "../store/tables/schedules.ts";

const FAILURES_TO_PAUSE = 3;
/** Longer than the time between two sweeps. */
const LOOK_BACK = 10_000;

interface SchedulesContext {
  readonly config: Config;
  readonly draining: boolean;
  /** Where the gateway listens. One that only checks a config has none, and must fire nothing. */
  readonly address?: string;
  readonly runs: Pick<Runs, "dispatch" | "defaultAgentOf">;
  readonly notifications: Notifications;
  readonly store: Store;
  readonly logger: Logger;
}

/** Queues the runs of the config's schedules. Every node looks, and the one whose write is first fires. */
export class Schedules {
  readonly sweep = chore((now) => this.fireDue(now));
  /** The config whose removed schedules have been forgotten. */
  private tidied?: Config;

  constructor(private readonly context: SchedulesContext) {}

  async list(): Promise<Schedule[]> {
    const rows = await this.context.store.schedules.all();
    return Object.entries(this.context.config.schedules).map(([name, schedule]) => {
      const { nextAt, firedAt, isRunning, failures } = inStepWith(name, schedule, rows, Date.now());
      const { cron, timezone, user } = schedule;
      const isPaused = failures >= FAILURES_TO_PAUSE;
      return {
        ...{ name, cron, timezone, user, repositories: repositoriesIn(schedule), failures },
        state: isRunning ? "running" : isPaused ? "paused" : "waiting",
        nextAt: nextAt === null || isPaused ? undefined : new Date(nextAt).toISOString(),
        firedAt: firedAt === null ? undefined : new Date(firedAt).toISOString(),
      };
    });
  }

  /** Gives the ids of its runs. It also works while the schedule is paused, and a success then ends the pause. */
  async fireNow(name: string): Promise<string[]> {
    const { config, store, draining } = this.context;
    const schedule = Object.hasOwn(config.schedules, name) ? config.schedules[name] : undefined;
    if (!schedule)
      throw new Refusal(
        "schedule_not_found",
        `There is no schedule "${clip(name)}". Add it under "schedules".`,
      );
    if (draining) throw shuttingDown();
    for (;;) {
      const row = inStepWith(name, schedule, await store.schedules.all(), Date.now());
      if (row.isRunning && (await this.countLastFiring(row, schedule))) continue;
      if (row.isRunning) {
        const message = `The last runs of "${name}" have yet to end. Wait for them, or cancel them.`;
        throw new Refusal("schedule_busy", message);
      }
      const ids = await this.fire(row, schedule);
      if (ids) return ids;
    }
  }

  private async fireDue(now: number): Promise<void> {
    const { config, store, address, draining } = this.context;
    const schedules = Object.entries(config.schedules);
    if (address === undefined || draining || (schedules.length === 0 && this.tidied === config)) return;
    const rows = await store.schedules.all();
    // Otherwise one that is put back months later would fire at once, as after downtime.
    for (const { name, isRunning } of this.tidied === config ? [] : rows)
      if (!isRunning && !Object.hasOwn(config.schedules, name)) await store.schedules.delete(name);
    this.tidied = config;
    for (const [name, schedule] of schedules) {
      const row = inStepWith(name, schedule, rows, now);
      if (row.isRunning && (await this.countLastFiring(row, schedule))) continue;
      if (row.nextAt !== null && row.nextAt <= now) await this.onDue(row, schedule, now);
      else if (!rows.includes(row)) await store.schedules.save(row);
    }
  }

  /** The next time is counted from now, so that many missed times are made up for once. */
  private async onDue(last: ScheduleRow, schedule: ScheduleConfig, now: number): Promise<void> {
    const { store, logger } = this.context;
    const row = { ...last, nextAt: nextTime(schedule, now) };
    if (!row.isRunning && row.failures < FAILURES_TO_PAUSE) await this.fire(row, schedule);
    else if (await store.schedules.save(row)) {
      const reason = row.isRunning ? "its last runs have yet to end" : "it is paused";
      logger.warn({ schedule: row.name, reason }, "a schedule was skipped");
    }
  }

  /** Undefined if another node has changed the row. What is wrong with a run shows when that leaves the queue. */
  private async fire(row: ScheduleRow, schedule: ScheduleConfig): Promise<string[] | undefined> {
    const { config, store, runs, logger } = this.context;
    const { cron: _cron, timezone: _zone, repositories: _names, user, ...fields } = schedule;
    const agents = fields.agents ?? [runs.defaultAgentOf(user)];
    const repositories = repositoriesIn(schedule);
    // The time tells one firing's runs from the last one's.
    const createdAt = Math.max(Date.now(), (row.firedAt ?? 0) + 1);
    const queued = (repositories.length > 0 ? repositories : [undefined]).map((repository) => ({
      ...queuedRunOf(config, user, { request: { ...fields, agents, repository }, repository }),
      schedule: row.name,
      createdAt,
    }));
    const insertions = queued.flatMap((run) => store.runQueue.insertions(run));
    if (!(await store.schedules.save({ ...row, firedAt: createdAt, isRunning: 1 }, insertions)))
      return undefined;
    const ids = queued.map(({ id }) => id);
    logger.info({ schedule: row.name, user, runs: ids }, "a schedule fired");
    runs.dispatch({ tellsOtherNodes: true });
    return ids;
  }

  /** False while any of its runs goes on. A firing has failed if no result went well, and not all were cancelled. */
  private async countLastFiring(row: ScheduleRow, { user }: ScheduleConfig): Promise<boolean> {
    const { store, notifications, logger } = this.context;
    const runs = await store.runs.ofFiring(row.name, row.firedAt ?? 0);
    if (runs.some(({ state }) => state !== "done")) return false;
    const results = runs.flatMap(summariesOf).filter(({ outcome }) => outcome !== "cancelled");
    const failures = results.some(wentWell) ? 0 : row.failures + Number(results.length > 0);
    const pauses = failures === FAILURES_TO_PAUSE && row.failures < failures;
    const ids = runs.map(({ id }) => id);
    const along: Sql[] = pauses
      ? notifications.insertions(schedulePaused(row.name, user, failures, ids))
      : [];
    if ((await store.schedules.save({ ...row, isRunning: 0, failures }, along)) && pauses) {
      logger.error({ schedule: row.name, failures }, "a schedule is paused, since it keeps failing");
      notifications.sendDue();
    }
    return true;
  }
}

/** The stored row itself, or what it must become for a schedule that is new or has been edited. An edit ends a pause. */
function inStepWith(name: string, schedule: ScheduleConfig, rows: ScheduleRow[], now: number): ScheduleRow {
  const stored = rows.find((row) => row.name === name);
  const definition = hash("sha256", canonicalJson(schedule), "base64url");
  if (stored?.definition === definition) return stored;
  const timing = `${schedule.cron} ${schedule.timezone}`;
  // While nodes have different configs, each undoes the other's `nextAt`. A look back keeps them from missing a time.
  const from = stored ? Math.max(now - LOOK_BACK, stored.firedAt ?? 0) : now;
  const nextAt = stored?.timing === timing ? stored.nextAt : nextTime(schedule, from);
  return {
    name,
    version: 0,
    firedAt: null,
    isRunning: 0,
    ...stored,
    definition,
    timing,
    nextAt,
    failures: 0,
  };
}
