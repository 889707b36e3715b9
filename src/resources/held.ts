import { statfsSync } from "node:fs";
import { attempt } from "../async/slices.ts";
import type { Usage } from "../environments/environment.ts";
import { type Level, memoryLevel, taskLevel } from "../environments/host.ts";
import { bytesOf, filesChangedIn } from "./changed-files.ts";
import { AFTERMATH, marginOf, pauseFor } from "./margins.ts";
import { byUser, megabytes, overuse, type Stop, sum, type UserProgram, usagesOf } from "./program.ts";

const TMPFS = 0x01021994;
/** While a shortage lasts and gets no worse, the processes are counted this often. */
const RECOUNT_INTERVAL = 5000;

/**
 * A resource that loses half its margin `within` this time could be gone before its processes are counted. It is
 * then short at twice the margin, and read after each `pause`.
 */
const RUSH = { within: 100, pause: 10 };

const KINDS = {
  memory: {
    read: memoryLevel,
    heldBy: memoryHeld,
    explain: (held: number, { total }: Level) =>
      `it held ${megabytes(held)} of the machine's ${megabytes(total)} of memory`,
  },
  processes: {
    read: taskLevel,
    heldBy: (_program: UserProgram, { tasks }: Usage) => tasks,
    explain: (held: number, { total }: Level) =>
      `it ran ${held} of the ${total} processes and threads that the machine allows`,
  },
};

/** Watches memory or processes, which come back when their holder is stopped. */
export class HeldResource {
  private exhaustedAt = Number.NEGATIVE_INFINITY;
  /** The most that is known to have been left for users. What is missing from it, other programs took. */
  private room = 0;
  /** What each user held when the shortage was last put down to other programs. */
  private excused = new Map<string, number>();
  private readings: { at: number; free: number }[] = [];
  private counted?: { at: number; free: number };

  constructor(
    private readonly resource: keyof typeof KINDS,
    private readonly stop: Stop,
  ) {}

  /** Whether so little is left, or was just now, that a program may have failed of it. */
  wasExhausted(): boolean {
    this.read();
    return performance.now() - this.exhaustedAt < AFTERMATH;
  }

  /** Stops the cause of a shortage, if that is among these. Gives the milliseconds until the next check. */
  async check(programs: UserProgram[]): Promise<number> {
    for (const name of this.excused.keys())
      if (!programs.some(({ user }) => user.name === name)) this.excused.delete(name);
    const level = this.read();
    const margin = level ? marginOf(this.resource, level) : 0;
    const isRush = level !== undefined && this.lostLately(level) > margin / 2;
    if (!level || level.free >= (isRush ? 2 * margin : margin)) {
      this.counted = undefined;
    } else {
      const { at, free } = this.counted ?? { at: 0, free: Number.POSITIVE_INFINITY };
      if (free - level.free > margin / 10 || performance.now() - at > RECOUNT_INTERVAL)
        await this.stopCause(programs, level, margin);
    }
    return isRush ? RUSH.pause : pauseFor(this.resource, level);
  }

  private lostLately({ free }: Level): number {
    const now = performance.now();
    this.readings = [...this.readings.filter(({ at }) => now - at <= RUSH.within), { at: now, free }];
    return Math.max(...this.readings.map((reading) => reading.free)) - free;
  }

  private read(): Level | undefined {
    const level = KINDS[this.resource].read();
    if (level && level.free < marginOf(this.resource, level) / 2) this.exhaustedAt = performance.now();
    this.room = Math.max(this.room, (level?.free ?? 0) + sum([...this.excused.values()]));
    return level;
  }

  /** The cause is a user who holds much, and who has taken more than programs outside the gateway have. */
  private async stopCause(programs: UserProgram[], level: Level, margin: number): Promise<void> {
    const { heldBy, explain } = KINDS[this.resource];
    const amounts = new Map<UserProgram, number>();
    for (const [program, usage] of await usagesOf(programs))
      amounts.set(program, usage.isElsewhere ? 0 : await heldBy(program, usage));
    const amountOf = (program: UserProgram) => amounts.get(program) ?? 0;
    const users = [...byUser(programs)].map(([name, own]) => {
      const held = sum(own.map(amountOf));
      return { name, own, held, taken: held - (this.excused.get(name) ?? 0) };
    });
    const room = level.free + sum(users.map(({ held }) => held));
    const takenOutside = this.room - room;
    // What would be left by the end of another count, at the pace of this one.
    const lostMeanwhile = Math.max(0, level.free - (this.read() ?? level).free);
    const left = level.free - 3 * lostMeanwhile;
    const [suspect] = users
      .filter(({ held }) => held > Math.max(margin / 2, 2 * left))
      .sort((a, b) => b.taken - a.taken);
    if (suspect && suspect.taken > Math.max(takenOutside, margin / 4)) {
      this.counted = undefined;
      const largest = Math.max(...suspect.own.map(amountOf));
      const message =
        `Your work was stopped, because ${explain(suspect.held, level)}, and other users were about to run out. ` +
        "Your files are kept. Try again with less at once, such as fewer parallel jobs.";
      // The user's other sessions go on, unless they hold about as much.
      const heavy = suspect.own.filter((program) => amountOf(program) >= largest / 2);
      return this.stop(heavy, overuse(this.resource, message));
    }
    this.counted = { at: performance.now(), free: level.free };
    if (takenOutside <= margin / 4 || (suspect && suspect.taken > takenOutside)) return;
    this.room = room;
    this.excused = new Map(users.map(({ name, held }) => [name, held]));
  }
}

/** With the files that it keeps in memory. */
async function memoryHeld({ temp }: UserProgram, usage: Usage): Promise<number> {
  let held = usage.memory + usage.sharedMemory();
  if (temp && attempt(() => statfsSync(temp))?.type === TMPFS) {
    const search = { since: 0, signal: AbortSignal.timeout(200) };
    for await (const file of filesChangedIn([temp], search)) held += bytesOf(file);
  }
  return held;
}
