/** Passes values on at most once in each interval. Of those that come sooner it keeps the latest, so the last is never lost. */
export class Throttle<Value> {
  private timer?: NodeJS.Timeout;
  private waiting?: { value: Value };

  constructor(
    private readonly interval: number,
    private readonly pass: (value: Value) => void,
  ) {}

  /** It is passed on within one interval, unless a later one takes its place. */
  add(value: Value): void {
    this.waiting = { value };
    this.timer ??= setTimeout(() => this.flush(), this.interval);
  }

  /** Passes on what waits, without the wait. */
  flush(): void {
    const { waiting } = this;
    this.clear();
    if (waiting) this.pass(waiting.value);
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = this.waiting = undefined;
  }
}
