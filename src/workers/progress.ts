/** A step of a worker's start that can take minutes. */
export type StartStep = "pull" | "start";

/** `output` is the end of what the step has printed so far. */
export type OnStep = (step: StartStep, output: string) => void;

/** How far a worker's start has come. A session may be given a spare in the middle of a step. */
export class StartProgress {
  private latest?: Parameters<OnStep>;
  private readonly watchers = new Set<OnStep>();

  readonly report: OnStep = (...latest) => {
    this.latest = latest;
    for (const watcher of this.watchers) watcher(...latest);
  };

  end(): void {
    this.latest = undefined;
  }

  watch(watcher: OnStep | undefined): Disposable | undefined {
    if (!watcher) return undefined;
    if (this.latest) watcher(...this.latest);
    this.watchers.add(watcher);
    return { [Symbol.dispose]: () => void this.watchers.delete(watcher) };
  }
}
