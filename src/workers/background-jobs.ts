import { logIfFault } from "../rpc/errors.ts";

/** Tells whether a session's turns have left a command running, such as a build or a server. */
export class BackgroundJobs {
  /** `suspected` counts as running, since the answer takes a moment and the pool may want the worker now. */
  private state: "none" | "unchecked" | "suspected" | "running" = "unchecked";
  private changes = 0;
  private isChecking = false;

  constructor(
    private readonly hasJob: () => Promise<boolean>,
    private readonly onChecked: () => void,
  ) {}

  get mayRun(): boolean {
    return this.state === "suspected" || this.state === "running";
  }

  get isSettled(): boolean {
    return this.state === "none";
  }

  /** The agent is at work. `runsCommand`: it has said that it runs one. */
  noteWork(runsCommand: boolean): void {
    this.changes++;
    if (runsCommand) this.state = "suspected";
    else if (this.state === "none") this.state = "unchecked";
  }

  /** Looks through the machine's processes, so it is too slow to follow every turn. */
  check(): void {
    if (this.isChecking) return;
    this.isChecking = true;
    const { changes } = this;
    void this.hasJob()
      .catch(logIfFault)
      .then((isRunning) => {
        this.isChecking = false;
        if (changes === this.changes) this.state = isRunning ? "running" : "none";
        this.onChecked();
      });
  }
}
