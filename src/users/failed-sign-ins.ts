import { MINUTE } from "../../client/durations.ts";
import { type AuditRecord, denial } from "../audit.ts";

const MAX_ADDRESSES = 1000;

/** Counts per address and minute, so that a caller with no token cannot fill the audit log. */
export class FailedSignIns {
  readonly #counts = new Map<string, number>();
  #minute = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly audit: (record: AuditRecord) => void) {}

  count(address: string): void {
    if (!this.#timer) {
      const now = Date.now();
      this.#minute = now - (now % MINUTE);
      this.#timer = setTimeout(() => this.flush(), this.#minute + MINUTE - now).unref();
    }
    const key = this.#counts.has(address) || this.#counts.size < MAX_ADDRESSES ? address : "others";
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1);
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const [address, count] of this.#counts) {
      this.audit({ at: this.#minute, user: "", ...denial("sign_in", "auth", { address, count }) });
    }
    this.#counts.clear();
  }
}
