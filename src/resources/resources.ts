import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { chore } from "../async/chores.ts";
import { ignore } from "../async/waiting.ts";
import { type AuditRecord, auditRecordOf, denial } from "../audit.ts";
import type { Config } from "../config/schema.ts";
import type { Environment } from "../environments/environment.ts";
import { logIfFault, Refusal } from "../rpc/errors.ts";
import { fieldsOf } from "../rpc/message.ts";
import type { Store } from "../store/store.ts";
import type { User } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import { Disks } from "./disks.ts";
import { HeldResource } from "./held.ts";
import { megabytes, type Stop, type UserProgram, usagesOf } from "./program.ts";
import { StorageLimits } from "./storage-limit.ts";

const PAUSE_AFTER_FAULT = 1000;

/**
 * Stops the user who is using up the machine's disk, memory or processes, and one who is past a limit of the config.
 * Until something is short it reads only totals, and only while a program runs for one of several users.
 */
export class Resources {
  readonly sweep = chore(() => enforceLimits([...this.programs], this.stop));
  /** Resolves once the programs that were stopped are gone. One that starts sooner may find no room. */
  killing = Promise.resolve();
  private readonly programs = new Set<UserProgram>();
  private readonly disks: Disks;
  private readonly storage: StorageLimits;
  /** Present while programs are being watched. */
  private held?: HeldResource[];

  constructor(private readonly context: ResourceContext) {
    this.disks = new Disks(context, this.stop);
    this.storage = new StorageLimits(context, this.disks, this.stop);
  }

  /** Those of the workers, and of the checkouts' commands. */
  get running(): Environment[] {
    return [...this.programs].flatMap(({ environment }) => environment ?? []);
  }

  /** Call it before the program starts, and dispose of the result when it has ended. */
  track(program: UserProgram): Disposable {
    this.programs.add(program);
    this.watch();
    return { [Symbol.dispose]: () => void this.programs.delete(program) };
  }

  /** Throws unless this user may add files, such as an upload or a checkout. */
  async admit(user: User, bytes = 0): Promise<void> {
    if (!isWatched(user)) return;
    if (!user.lone) this.disks.admit(user, bytes);
    const own = [...this.programs].filter((program) => program.user.name === user.name);
    await this.storage.admit(user, own, bytes);
  }

  /** Whether a program that has just failed may have found no memory, no process or no room for a file. */
  wasExhausted(): boolean {
    return [this.disks, ...(this.held ?? [])].some((resource) => resource.wasExhausted());
  }

  /** Call it after a reload, which may have given a limit to a user whose programs run. It ends by itself. */
  watch(): void {
    if (this.held || this.watched().length === 0) return;
    const held = (["memory", "processes"] as const).map((name) => new HeldResource(name, this.stop));
    this.held = held;
    const inTeam = (programs: UserProgram[]) => programs.filter(({ user }) => !user.lone);
    const checks = [
      ...held.map((resource) => (programs: UserProgram[]) => resource.check(inTeam(programs))),
      (programs: UserProgram[]) =>
        this.disks.check(programs).finally(() => this.storage.check(this.watched())),
    ];
    // Each has its own pace, so that a search of the disk holds up no reading of the memory.
    for (const check of checks) void this.repeat(check, held);
  }

  private async repeat(
    check: (programs: UserProgram[]) => Promise<number>,
    held: HeldResource[],
  ): Promise<void> {
    while (this.held === held) {
      const programs = this.watched();
      if (programs.length === 0) this.held = undefined;
      else await sleep((await check(programs).catch(logIfFault)) ?? PAUSE_AFTER_FAULT, null, { ref: false });
    }
  }

  private watched(): UserProgram[] {
    return [...this.programs].filter(({ user }) => isWatched(this.context.users.peek(user.name) ?? user));
  }

  private readonly stop = async (suspects: UserProgram[], reason: Refusal): Promise<void> => {
    const programs = suspects.filter((program) => this.programs.delete(program));
    const owner = programs[0]?.user.name;
    if (owner === undefined) return;
    const killed = Promise.all(programs.map(({ environment }) => environment?.kill()));
    for (const program of programs) program.stop(reason);
    this.killing = Promise.allSettled([this.killing, killed]).then(ignore);
    const { quota, limit } = fieldsOf(reason.data);
    const rule = String(quota ?? `limits.${limit}`);
    this.context.logger.warn({ user: owner, rule, reason: reason.message }, "a user's programs were stopped");
    this.context.audit(auditRecordOf({ owner }, denial("resources", rule, { reason: reason.message })));
    await killed;
  };
}

function isWatched({ lone, maxStorage }: User): boolean {
  return !lone || maxStorage !== undefined;
}

/** Stops each program whose processes together are past its `limits.memory` or `limits.processes`. */
async function enforceLimits(programs: UserProgram[], stop: Stop): Promise<void> {
  const limited = programs.filter(({ limits }) => limits?.memory ?? limits?.processes);
  for (const [program, usage] of await usagesOf(limited)) {
    const { agent, limits: { memory, processes } = {} } = program;
    const refuse = (limit: string, used: string, most: string | number, key: string) => {
      const message =
        `The work of the agent "${agent}" was stopped for using ${used}, past its limit of ${most}. ` +
        `Give it less to do at once, or raise ${key}.`;
      return stop([program], new Refusal("agent_exited", message, { agent, limit }));
    };
    if (memory && usage.memory > memory.amount)
      await refuse("memory", `${megabytes(usage.memory)} of memory`, megabytes(memory.amount), memory.key);
    else if (processes && usage.tasks > processes.amount)
      await refuse("processes", `${usage.tasks} processes and threads`, processes.amount, processes.key);
  }
}

/** What the watch on resources needs of the gateway. A reload replaces the first two, so read them at each use. */
export interface ResourceContext {
  readonly config: Config;
  readonly users: Pick<Users, "peek">;
  readonly store: Pick<Store, "sessions">;
  readonly logger: Logger;
  readonly checkouts: {
    placesOf(user: string): Promise<CheckoutPlace[]>;
    /** False if the user had no warm checkout. */
    dropWarm(reason: string, user: string): Promise<boolean>;
  };
  audit(record: AuditRecord): void;
}

export interface CheckoutPlace {
  folder: string;
  checkpoints: string;
  /** Of both, as last measured. */
  bytes: number;
}
