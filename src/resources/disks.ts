import { tmpdir } from "node:os";
import { logIfFault, type Refusal } from "../rpc/errors.ts";
import { lendReserve } from "../store/sqlite/disk-space.ts";
import type { User } from "../users/user.ts";
import { type DiskLevel, deviceOf, diskLevels, isExhausted } from "./disk-levels.ts";
import { foldersOf, takenSince } from "./disk-use.ts";
import { AFTERMATH, marginOf, pauseFor } from "./margins.ts";
import { byUser, megabytes, overuse, type Stop, sum, type UserProgram, usagesOf } from "./program.ts";
import type { ResourceContext } from "./resources.ts";

/** The kernel dates files by a clock that lags a little. */
const FILE_CLOCK_LAG = 20;
const LONGEST_SEARCH = 10_000;
const RECENT_SESSIONS = 50;

interface Disk {
  /** What is lost is counted from here: the last time that twice the margin was free, or the last search. */
  start: { at: number; free: number };
  lastFree: number;
  /** Whether the present shortage has been looked into. */
  isSearched: boolean;
  /** What each user has uploaded during the shortage, and what was free before the first of it. */
  uploads: Map<string, { amount: number; freeBefore: number }>;
  /** What must be free before each user who has been stopped may add more: half of what they took is then back. */
  barredBelow: Map<string, number>;
}

/** Watches the file systems that users write to. Stopping a user frees little, so it goes by who is filling them. */
export class Disks {
  /** The bytes that all of them have lost so far, whatever has come back. */
  consumed = 0;
  private exhaustedAt = Number.NEGATIVE_INFINITY;
  private readonly disks = new Map<string, Disk>();

  constructor(
    private readonly context: ResourceContext,
    private readonly stop: Stop,
  ) {}

  wasExhausted(): boolean {
    return performance.now() - this.exhaustedAt < AFTERMATH;
  }

  /** Stops the cause of a shortage, if that is among these. Gives the milliseconds until the next check. */
  async check(programs: UserProgram[]): Promise<number> {
    const inTeam = programs.filter(({ user }) => !user.lone);
    const levels = this.read(programs.map(({ user }) => user));
    for (const { level, disk, margin } of levels)
      if (level.free < thresholdOf(disk, margin) && inTeam.length > 0)
        await this.stopCause(inTeam, level, disk);
    return Math.min(
      pauseFor("bytes", undefined),
      ...levels.map(({ level, disk, margin }) => pauseFor(level.unit, level, thresholdOf(disk, margin))),
    );
  }

  /** Throws if a disk is short, and this user has had their part of what is left. */
  admit(user: User, bytes: number): void {
    for (const { level, disk, margin } of this.read([user])) {
      const adding = level.unit === "bytes" ? bytes : 1;
      if (level.free - adding >= margin || level.device !== deviceOf(user.workspace)) continue;
      const { amount, freeBefore } = disk.uploads.get(user.name) ?? { amount: 0, freeBefore: level.free };
      // An upload that was replaced or deleted takes no room.
      const kept = Math.max(0, Math.min(amount, freeBefore - level.free));
      if (kept + adding > margin / 4 || level.free < (disk.barredBelow.get(user.name) ?? 0))
        throw overuse(
          "disk",
          `The disk is nearly full, and you have had your part of what is left. ${CLEAN_UP}`,
        );
      disk.barredBelow.delete(user.name);
      disk.uploads.set(user.name, { amount: amount + adding, freeBefore });
    }
  }

  private read(users: User[]) {
    const at = Date.now() - FILE_CLOCK_LAG;
    const folders = [this.context.config.dataDir, tmpdir(), ...users.map(({ workspace }) => workspace)];
    return diskLevels(folders).map((level) => {
      const { device, unit, free } = level;
      const margin = marginOf(unit, level);
      const key = `${unit} ${device}`;
      const disk = this.disks.get(key) ?? {
        start: { at, free },
        lastFree: free,
        isSearched: false,
        uploads: new Map(),
        barredBelow: new Map(),
      };
      this.disks.set(key, disk);
      if (unit === "bytes") this.consumed += Math.max(0, disk.lastFree - free);
      disk.lastFree = free;
      if (isExhausted(level)) this.exhaustedAt = performance.now();
      if (free >= Math.min(2 * margin, disk.start.free + 1)) disk.start = { at, free };
      if (free >= margin) {
        disk.isSearched = false;
        disk.uploads.clear();
        disk.barredBelow.clear();
      }
      return { level, disk, margin };
    });
  }

  /** The cause is the user who took the most, if users took at least half of what the disk has lost. */
  private async stopCause(programs: UserProgram[], level: DiskLevel, disk: Disk): Promise<void> {
    const { config, checkouts, logger } = this.context;
    const { at: since, free: before } = disk.start;
    disk.start = { at: Date.now() - FILE_CLOCK_LAG, free: level.free };
    const enough = (before - level.free) / 2;
    const found = new AbortController();
    const deadline = setTimeout(() => found.abort(), LONGEST_SEARCH).unref();
    const usages = await usagesOf(programs);
    const holdsData = level.device === deviceOf(config.dataDir);
    const searches = [...byUser(programs)].map(async ([name, own]) => {
      const { user } = own.at(-1) as UserProgram;
      const suspect = {
        usages: own.flatMap((program) => usages.get(program) ?? []),
        ...foldersOf(this.context, user, own, (await checkouts.placesOf(name).catch(logIfFault)) ?? []),
        logBytes: holdsData && !config.database ? await this.logsGrown(name, since) : 0,
      };
      const taken = await takenSince(suspect, level, { since, enough, signal: found.signal });
      if (taken >= enough) found.abort();
      return { name, own, taken };
    });
    const users = (await Promise.all(searches)).sort((a, b) => b.taken - a.taken);
    clearTimeout(deadline);
    const [cause] = users;
    const isFirstSearch = !disk.isSearched;
    disk.isSearched = true;
    if (!cause || cause.taken < enough / 10 || sum(users.map(({ taken }) => taken)) < enough) {
      if (isFirstSearch) logger.warn(level, "a disk is nearly full, and no user's program is the cause");
      return;
    }
    disk.barredBelow.set(cause.name, level.free + Math.min(cause.taken, before - level.free) / 2);
    const stopped = this.stop(cause.own, filling(level));
    if (holdsData) lendReserve(config.dataDir);
    await stopped;
    // What it wrote until it was gone must not count against the turn in which the user cleans up.
    const now = this.read(cause.own.map(({ user }) => user)).find((each) => each.disk === disk);
    if (now) disk.start = { at: Date.now(), free: now.level.free };
  }

  private async logsGrown(owner: string, since: number): Promise<number> {
    const listed = await this.context.store.sessions
      .list({ owner, limit: RECENT_SESSIONS })
      .catch(logIfFault);
    const grown = listed?.sessions.filter(
      ({ state, updatedAt }) => state === "running" || updatedAt >= since,
    );
    return sum(grown?.map(({ bytes }) => bytes) ?? []);
  }
}

export const CLEAN_UP = "Delete sessions, or ask your agent to delete files that you no longer need.";

/** With less free than this, the cause is looked for. A disk that is always short must first lose half of what it had. */
function thresholdOf({ start }: Disk, margin: number): number {
  return Math.min(margin, start.free - Math.max(start.free / 2, margin / 100));
}

function filling({ unit, free }: DiskLevel): Refusal {
  const left = unit === "bytes" ? megabytes(free) : `room for ${free} more files`;
  return overuse(
    "disk",
    `Your work was stopped, because it was filling a disk that other users need, which had ${left} left. ` +
      `Its temp folder is deleted, and your other files are kept. ${CLEAN_UP}`,
  );
}
