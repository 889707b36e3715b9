import type { AgentChatClient } from "./client.ts";
import type { ChatSnapshot } from "./snapshot.ts";

const FRAME = 16;

/** A client's snapshots at the pace of the screen, for `useSyncExternalStore(store.subscribe, store.getSnapshot)`. */
export class AgentChatStore {
  readonly #listeners = new Set<() => void>();
  #told: ChatSnapshot;
  #isDue = false;

  constructor(readonly client: AgentChatClient) {
    this.#told = client.snapshot;
    client.on("change", () => this.#schedule());
  }

  /** The listener is called at most once a frame. Gives a function that removes it. */
  readonly subscribe = (listener: () => void): (() => void) => {
    this.#told = this.getSnapshot();
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  };

  /** While anyone subscribes, it changes only with a notification. */
  readonly getSnapshot = (): ChatSnapshot => (this.#listeners.size > 0 ? this.#told : this.client.snapshot);

  #schedule(): void {
    if (this.#isDue || this.#listeners.size === 0) return;
    this.#isDue = true;
    if (typeof requestAnimationFrame === "function") requestAnimationFrame(() => this.#notify());
    else setTimeout(() => this.#notify(), FRAME);
  }

  #notify(): void {
    this.#isDue = false;
    this.#told = this.client.snapshot;
    for (const listener of [...this.#listeners]) listener();
  }
}
