import type { Environment, Usage } from "../environments/environment.ts";
import type { NamedLimits } from "../launch/limits.ts";
import { Refusal } from "../rpc/errors.ts";
import type { User } from "../users/user.ts";

/** What runs for a user: a worker, a `setup` or `verify`, or the making of a checkout. */
export interface UserProgram {
  readonly user: User;
  readonly agent?: string;
  /** Those that its environment does not enforce. */
  readonly limits?: NamedLimits;
  /** Absent for the making of a checkout, whose programs are the gateway's own. */
  readonly environment?: Environment;
  readonly temp?: string;
  /** Fails whatever waits for it. Its processes are killed next. */
  stop(reason: Refusal): void;
}

/** Resolves when their processes are gone. */
export type Stop = (programs: UserProgram[], reason: Refusal) => Promise<void>;

export type Quota = "disk" | "memory" | "processes" | "maxStorage";

export function overuse(quota: Quota, message: string): Refusal {
  return new Refusal("quota_exceeded", message, { quota });
}

/** Of those that have an environment. */
export async function usagesOf(programs: UserProgram[]): Promise<Map<UserProgram, Usage>> {
  const asked = programs.flatMap(
    (program) => program.environment?.usage().then((usage) => [program, usage] as const) ?? [],
  );
  return new Map(await Promise.all(asked));
}

export function byUser(programs: Iterable<UserProgram>): Map<string, UserProgram[]> {
  const groups = new Map<string, UserProgram[]>();
  for (const program of programs)
    groups.set(program.user.name, [...(groups.get(program.user.name) ?? []), program]);
  return groups;
}

export function sum(amounts: number[]): number {
  return amounts.reduce((total, amount) => total + amount, 0);
}

export function megabytes(bytes: number): string {
  return `${Math.round(bytes / 2 ** 20).toLocaleString("en")} MB`;
}
