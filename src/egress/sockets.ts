import { once } from "node:events";
import type { ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import type { Share } from "../users/shares.ts";

const MAX_PER_WORKER = 256;
const MAX_PER_USER = 1024;
const MAX_UNCLAIMED = 512;
const MAX_PIPELINED = 16;

export const TOO_MANY_CONNECTIONS = `A worker may have ${MAX_PER_WORKER} connections open, and a user's workers ${MAX_PER_USER}. Close some.`;

/**
 * The connections, on any listener, that have not yet shown whose they are. Anyone on the machine can open
 * one, so they count against no user. Each is kept with the others of its listener.
 */
const unclaimed = new Map<Duplex, Set<Duplex>>();
const claimedByUser = new WeakMap<Share, Set<Duplex>>();

/** One listener's connections. */
export class Sockets {
  private readonly waiting = new Set<Duplex>();
  private readonly claimed = new Set<Duplex>();
  private readonly ofUser: Set<Duplex>;
  private readonly pipelined = new WeakMap<Duplex, Set<ServerResponse>>();

  constructor(share: Share) {
    this.ofUser = claimedByUser.get(share) ?? new Set();
    claimedByUser.set(share, this.ofUser);
  }

  add(socket: Duplex): void {
    unclaimed.set(socket, this.waiting.add(socket));
    socket.once("close", () => {
      for (const set of [this.waiting, this.claimed, this.ofUser, unclaimed]) set.delete(socket);
    });
    if (unclaimed.size > MAX_UNCLAIMED) makeRoom();
  }

  /** Counts the connection as the worker's. False if the worker or its user has too many. */
  claim(socket: Duplex): boolean {
    if (!unclaimed.has(socket)) return this.claimed.has(socket);
    if (this.claimed.size >= MAX_PER_WORKER || this.ofUser.size >= MAX_PER_USER) return false;
    unclaimed.delete(socket);
    this.waiting.delete(socket);
    this.claimed.add(socket);
    this.ofUser.add(socket);
    return true;
  }

  /**
   * Waits until the earlier requests on this one's connection are answered. Node would serve all at once, so that
   * one connection could make any number of calls.
   */
  async waitInLine(response: ServerResponse): Promise<void> {
    const { socket } = response.req;
    const line = this.pipelined.get(socket) ?? new Set();
    this.pipelined.set(socket, line.add(response));
    if (line.size > MAX_PIPELINED) socket.destroy();
    await once(response, "socket");
    line.delete(response);
  }

  destroy(): void {
    for (const socket of [...this.waiting, ...this.claimed]) socket.destroy();
  }
}

/** The listener that has the most loses its oldest, so a flood on one closes nothing on another. */
function makeRoom(): void {
  const fullest = [...unclaimed.values()].reduce((most, each) => (each.size > most.size ? each : most));
  const [oldest] = fullest;
  if (!oldest) return;
  fullest.delete(oldest);
  unclaimed.delete(oldest);
  oldest.destroy();
}
