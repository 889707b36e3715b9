import pLimit from "p-limit";
import { ByteQuota } from "./byte-quota.ts";
import { Pacer } from "./pacer.ts";

const MB = 2 ** 20;

/** One user's share of this process. Their clients and their agents draw on it alike. */
export class Share {
  readonly pacer = new Pacer();
  /** Messages that are arriving, and requests that have not been answered. */
  readonly incoming = new ByteQuota(128 * MB, "open requests", "Wait for some to end, or send less at once.");
  /** Messages that a client or an agent has been sent and has not read. */
  readonly outgoing = new ByteQuota(128 * MB, "unread messages", "Close the clients that do not read.");
  /** Messages that are kept for a stream that resumes. */
  readonly replay = new ByteQuota(64 * MB, "recent messages", "Close some connections.");
  /** What connections and sessions in memory were set up with. */
  readonly settings = new ByteQuota(128 * MB, "connections and sessions", "Close some, and wait a minute.");
  /** The programs that work on checkouts. The slow ones, such as `setup`, cannot hold up a turn's checkpoint. */
  readonly quickPrograms = pLimit(4);
  readonly slowPrograms = pLimit(4);
  /** Their reviews of others' checkouts. Only one at a time waits there, ahead of the owner's own work. */
  readonly visits = pLimit(1);
  /** The `verify` commands that have the machine's own ports. Two at once could test each other's servers. */
  readonly unisolatedVerifies = pLimit(1);
  /** The programs that answer a `git fetch` in a checkout. They have their own limit, since a `setup` may wait for one. */
  readonly originPrograms = pLimit(4);
}

export class Shares {
  private readonly byUser = new Map<string, Share>();

  of(user: string): Share {
    const share = this.byUser.get(user) ?? new Share();
    this.byUser.set(user, share);
    return share;
  }
}
