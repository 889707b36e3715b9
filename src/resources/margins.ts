import type { Level } from "../environments/host.ts";

const GB = 2 ** 30;
/** A program that fails this soon after something ran out may have failed of that. */
export const AFTERMATH = 2000;
const PAUSE = { shortest: 50, longest: 1000 };

/**
 * A resource is short when less than its margin is free: this `share` of it, and `most` at the most.
 * `perSecond` is about how fast a few cores can use it up.
 */
const MARGINS = {
  memory: { share: 0.15, most: 2 * GB, perSecond: 4 * GB },
  processes: { share: 0.2, most: 2000, perSecond: 5000 },
  bytes: { share: 0.1, most: 5 * GB, perSecond: 2 * GB },
  files: { share: 0.1, most: 200_000, perSecond: 100_000 },
};

export type Resource = keyof typeof MARGINS;

export function marginOf(resource: Resource, { total }: Level): number {
  const { share, most } = MARGINS[resource];
  return Math.min(share * total, most);
}

/** The milliseconds until it must be read again: the more is free above the threshold, the later. */
export function pauseFor(resource: Resource, level: Level | undefined, threshold?: number): number {
  if (!level) return PAUSE.longest;
  const spare = level.free - (threshold ?? marginOf(resource, level));
  const untilShort = (1000 * spare) / MARGINS[resource].perSecond;
  return Math.max(PAUSE.shortest, Math.min(untilShort, PAUSE.longest));
}
