import { scanEnvelope } from "../rpc/limits.ts";
import type { Scrubber } from "./scrub.ts";
import type { Slot } from "./slot.ts";

const MAX_TRACED_LENGTH = 64 * 1024;
const MAX_OPEN_REQUESTS = 4096;

type Direction = "to-agent" | "from-agent";

/** Copies a worker's raw messages, less secrets, to the trace of the session that each is about. */
export class Wiretap {
  /** An answer names no session, so it goes where its request went. */
  private readonly askers = new Map<string, Slot | undefined>();

  constructor(private readonly scrubber: Scrubber) {}

  see(direction: Direction, text: string, slotOf: (sessionId: unknown) => Slot | undefined): void {
    const { id, method, sessionId } = scanEnvelope(text);
    let slot = slotOf(sessionId);
    if (method === undefined) {
      const request = `${direction === "to-agent" ? "from-agent" : "to-agent"} ${id}`;
      slot = this.askers.get(request);
      this.askers.delete(request);
    } else if (id !== undefined && this.askers.size < MAX_OPEN_REQUESTS) {
      this.askers.set(`${direction} ${id}`, slot);
    }
    slot?.inbox?.trace(JSON.stringify({ at: new Date().toISOString(), direction, ...this.content(text) }));
  }

  private content(text: string): object {
    const scrubbed = this.scrubber.scrub(text);
    if (scrubbed.length > MAX_TRACED_LENGTH) return { length: text.length, start: scrubbed.slice(0, 1024) };
    try {
      return { message: JSON.parse(scrubbed, withoutSecretValues) };
    } catch {
      // A secret that was also JSON syntax, such as a number, took the syntax with it.
      return { length: text.length };
    }
  }
}

/** Variables and headers travel as lists of names and values, and any of those may be a secret. */
function withoutSecretValues(key: string, value: unknown): unknown {
  if ((key !== "env" && key !== "headers") || !Array.isArray(value)) return value;
  return value.map((pair) => ({ name: pair?.name, value: "[removed]" }));
}
