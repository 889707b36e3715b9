import { setTimeout as sleep } from "node:timers/promises";
import { Deferred } from "../src/async/waiting.ts";
import type { Client } from "./clients/client.ts";

/* The kinds of work, which are the same whatever carries them. */

const BURST = 100_000;
const ECHOES = 2000;
const ROUNDS = 7;
/** A server that drops chunks never says so, so the count is final after this long without one. */
const QUIET = 300;

export interface Seat {
  client: Client;
  sessionId: string;
}

/** Chunks a second, to the last one that arrived, and the share that never did. */
export async function burst({ client, sessionId }: Seat): Promise<{ rate: number; lost: number }> {
  const before = client.chunks;
  const start = performance.now();
  let end = start;
  client.onChunk = () => {
    end = performance.now();
  };
  await client.prompt(sessionId, `burst ${BURST}`);
  await settled([client], before + BURST);
  const count = client.chunks - before;
  return { rate: (count * 1000) / (end - start), lost: 1 - count / BURST };
}

/** Milliseconds until both the chunk and the answer are there. */
export async function echo({ client, sessionId }: Seat): Promise<number> {
  const chunk = new Deferred();
  client.onChunk = () => chunk.resolve();
  const start = performance.now();
  await Promise.all([client.prompt(sessionId, "echo"), chunk.promise]);
  return performance.now() - start;
}

export async function medianEcho(seat: Seat): Promise<number> {
  const times: number[] = [];
  while (times.length < ECHOES) times.push(await echo(seat));
  return median(times);
}

/** Every session streams at once. Delays are in milliseconds, from the agent's write to the client's read. */
export async function stream(seats: Seat[], perSecond: number, seconds: number) {
  const clients = [...new Set(seats.map(({ client }) => client))];
  const expected = seats.length * perSecond * seconds;
  const delays: number[] = [];
  for (const client of clients) {
    client.chunks = 0;
    client.onChunk = (text) => delays.push(Number(process.hrtime.bigint() - BigInt(text)) / 1e6);
  }
  const command = `stream ${perSecond * seconds} ${1000 / perSecond}`;
  await Promise.all(seats.map(({ client, sessionId }) => client.prompt(sessionId, command)));
  await settled(clients, expected);
  return { median: median(delays), p99: quantile(delays, 0.99), lost: expected - delays.length };
}

export async function seatOf(connecting: Client | Promise<Client>, cwd: string): Promise<Seat> {
  const client = await connecting;
  return { client, sessionId: await client.newSession(cwd) };
}

/** Does it `count` times, a few at once. */
export async function many<T>(count: number, make: (index: number) => Promise<T>, atOnce = 25): Promise<T[]> {
  const made: T[] = [];
  while (made.length < count) {
    const length = Math.min(atOnce, count - made.length);
    made.push(...(await Promise.all(Array.from({ length }, (_, index) => make(made.length + index)))));
  }
  return made;
}

/** The subjects take turns, so that a slow moment of the machine falls on all. The first round only warms up. */
export async function inTurns<Subject, Result>(
  subjects: Subject[],
  measure: (subject: Subject) => Promise<Result>,
): Promise<Result[][]> {
  const results = subjects.map((): Result[] => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [index, subject] of subjects.entries()) results[index]?.push(await measure(subject));
  }
  return results.map((runs) => runs.slice(1));
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export function median(values: number[]): number {
  return quantile(values, 0.5);
}

export function quantile(values: number[], share: number): number {
  return Float64Array.from(values).sort()[Math.ceil(values.length * share) - 1] ?? Number.NaN;
}

async function settled(clients: Client[], expected: number): Promise<void> {
  const count = () => clients.reduce((sum, { chunks }) => sum + chunks, 0);
  for (let last = -1; count() < expected && count() !== last; await sleep(QUIET)) last = count();
}
