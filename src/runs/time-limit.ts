import { asDelay } from "../async/waiting.ts";

/** A limit on time that counts only between `start` and `pause`. */
export class TimeLimit {
  private running?: { since: number; timer: NodeJS.Timeout };

  constructor(
    private readonly limit: number,
    private counted: number,
    private readonly onOver: () => void,
  ) {}

  /** In milliseconds. */
  get used(): number {
    return Math.round(this.counted + (this.running ? performance.now() - this.running.since : 0));
  }

  start(): void {
    this.running ??= {
      since: performance.now(),
      timer: setTimeout(this.onOver, asDelay(this.limit - this.counted)),
    };
  }

  pause(): void {
    this.counted = this.used;
    clearTimeout(this.running?.timer);
    this.running = undefined;
  }
}
