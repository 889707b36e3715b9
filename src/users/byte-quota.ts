import { Refusal } from "../rpc/errors.ts";

/** A small reservation may pass the limit by a quarter, so that a user who is at it can still cancel and delete. */
const SMALL = 16_384;
const HEADROOM = 1.25;

/** The memory that one user may have the gateway hold for one purpose. */
export class ByteQuota {
  used = 0;

  /** `fix` tells the user how to make room. */
  constructor(
    private readonly limit: number,
    private readonly purpose: string,
    private readonly fix: string,
  ) {}

  /** Throws if there is no room. */
  reserve(bytes = 0): Reservation {
    const reservation = new Reservation(this);
    if (!reservation.resize(bytes)) throw this.refusal();
    return reservation;
  }

  hasRoom(more: number, total = more): boolean {
    return more <= 0 || this.used + more <= this.limit * (total <= SMALL ? HEADROOM : 1);
  }

  refusal(): Refusal {
    const message = `Your ${this.purpose} fill the ${this.limit / 2 ** 20} MB that each user has for them. ${this.fix}`;
    return new Refusal("quota_exceeded", message);
  }
}

/** One holder's part of a quota. */
export class Reservation implements Disposable {
  bytes = 0;
  private isReleased = false;

  constructor(readonly quota: ByteQuota) {}

  /** False, with nothing changed, if there is no room. */
  resize(bytes: number): boolean {
    if (!this.quota.hasRoom(bytes - this.bytes, bytes)) return false;
    this.set(bytes);
    return true;
  }

  /** For memory that is in use already, with or without room. */
  set(bytes: number): void {
    if (this.isReleased) return;
    this.quota.used += bytes - this.bytes;
    this.bytes = bytes;
  }

  /** From now on it counts for nothing, whatever its holder still does. */
  release(): void {
    this.set(0);
    this.isReleased = true;
  }

  [Symbol.dispose](): void {
    this.release();
  }
}
