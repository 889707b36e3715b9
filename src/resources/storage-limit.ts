import { LRUCache } from "lru-cache";
import { onHost, outputOf } from "../environments/run.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { User } from "../users/user.ts";
import { foldersOf } from "./disk-use.ts";
import { CLEAN_UP } from "./disks.ts";
import { byUser, megabytes, overuse, type Stop, sum, type UserProgram } from "./program.ts";
import type { ResourceContext } from "./resources.ts";

/** What a user who is over the limit may add, since an agent that is to clean up writes files of its own. */
const ALLOWANCE = 4 * 2 ** 20;
/** For a disk that does not show what it has lost, as when others free as much. */
const LONGEST_PAUSE = 60_000;
const MEASURE_TIMEOUT = 600_000;
// A file that goes while du(1) counts makes it fail, though it prints its total.
const MEASURE = 'du -skc -- "$@" 2> /dev/null | tail -n 1';

interface Account {
  bytes: number;
  /** The least that the user has had since they were first measured, or last stopped. */
  least: number;
  /** What the disks had lost when it was measured. */
  consumed: number;
  /** When it may be measured again, and when it must. */
  next: { earliest: number; latest: number };
  measuring?: Promise<void>;
}

/** Holds users to `maxStorage` with their files counted: the workspace, the agents' homes and the temp folders. */
export class StorageLimits {
  private readonly accounts = new LRUCache<string, Account>({ max: 10_000 });

  constructor(
    private readonly context: ResourceContext,
    private readonly disks: { readonly consumed: number },
    private readonly stop: Stop,
  ) {}

  /** A user's files are measured only once the disks have lost enough for that user to be over the limit. */
  check(programs: UserProgram[]): void {
    for (const [name, own] of byUser(programs)) {
      const user = this.context.users.peek(name);
      if (user?.maxStorage === undefined) continue;
      const account = this.accountOf(name);
      if (
        !account.measuring &&
        Date.now() >= account.next.earliest &&
        this.mayExceed(account, ceilingOf(account, user))
      )
        this.enforce(user, own, account).catch(logIfFault);
    }
  }

  /** Throws unless the user has room for this much more. */
  async admit(user: User, programs: UserProgram[], bytes: number): Promise<void> {
    if (user.maxStorage === undefined) return;
    const account = this.accountOf(user.name);
    const limit = user.maxStorage - bytes;
    // The store knows of a new checkout at once. The disks may show no loss, as when others free as much.
    const stored = await this.context.store.sessions.usage(user.name);
    await account.measuring;
    if (stored.bytes > limit || this.mayExceed(account, limit)) await this.measure(user, programs, account);
    if (account.bytes > limit) throw overuse("maxStorage", `There is no room: ${usage(account, user)}`);
    account.bytes += bytes;
  }

  private async enforce(user: User, programs: UserProgram[], account: Account): Promise<void> {
    await this.measure(user, programs, account);
    if (account.bytes <= ceilingOf(account, user)) return;
    if (await this.context.checkouts.dropWarm("its user needs the room", user.name))
      return this.enforce(user, programs, account);
    account.least = account.bytes;
    await this.stop(
      programs,
      overuse("maxStorage", `Your work was stopped, because ${usage(account, user)}`),
    );
    // The user is allowed what it wrote until it was gone, but not its temp folders, which go with it.
    await this.measure(user, [], account);
    account.least = account.bytes;
  }

  private mayExceed({ bytes, consumed, next }: Account, limit: number): boolean {
    return Date.now() >= next.latest || bytes + this.disks.consumed - consumed > limit;
  }

  private measure(user: User, programs: UserProgram[], account: Account): Promise<void> {
    const { store, checkouts } = this.context;
    const work = async () => {
      const [startedAt, { consumed }] = [Date.now(), this.disks];
      try {
        const places = await checkouts.placesOf(user.name);
        const logs = (await store.sessions.usage(user.name)).bytes - sum(places.map(({ bytes }) => bytes));
        const { own } = foldersOf(this.context, user, programs, places);
        const du = onHost(["/bin/sh", "-c", MEASURE, "sh", ...own], { variables: { PATH: "/usr/bin:/bin" } });
        const total = await outputOf(du, MEASURE_TIMEOUT);
        account.bytes = logs + 1024 * (Number.parseInt(total, 10) || 0);
        account.least = Math.min(account.least, account.bytes);
        account.consumed = consumed;
      } catch (error) {
        this.context.logger.warn({ user: user.name, err: error }, "a user's files were not measured");
      }
      // Large folders are measured for a fifth of the time at most.
      const earliest = Date.now() + 4 * (Date.now() - startedAt);
      account.next = { earliest, latest: earliest + LONGEST_PAUSE };
      account.measuring = undefined;
    };
    account.measuring ??= work();
    return account.measuring;
  }

  private accountOf(name: string): Account {
    const account = this.accounts.get(name) ?? {
      bytes: 0,
      least: Number.POSITIVE_INFINITY,
      consumed: 0,
      next: { earliest: 0, latest: 0 },
    };
    this.accounts.set(name, account);
    return account;
  }
}

function ceilingOf({ least }: Account, { maxStorage = 0 }: User): number {
  return Math.max(maxStorage, least + ALLOWANCE);
}

function usage({ bytes }: Account, { maxStorage = 0 }: User): string {
  return (
    `your sessions and files take ${megabytes(bytes)}, and you may keep ${megabytes(maxStorage)}. ` +
    `${CLEAN_UP} The operator can raise maxStorage.`
  );
}
