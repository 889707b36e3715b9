import { isInside, locate, type Place } from "./real-path.ts";

/** Tells the places that an agent cannot have tampered with. */
export interface Trust {
  /** No agent could have laid the way there. */
  isHonest(place: Place): boolean;
  /** Nor could one have written what is there. */
  isFixed(place: Place): boolean;
}

/** For an agent that writes in its `own` folders, and in those that its config adds. */
export function trustOf(folders: { own: string[]; write: string[] }): Trust & { writable: Place[] } {
  const own = placesOf(folders.own);
  // A link where an agent can write may be its own doing, so it never widens the view.
  // Nor does one in /proc, which leads to the gateway's own open files.
  const doubtful = [...own, ...placesOf([...folders.write, "/proc"])];
  const isHonest = (place: Place) => !place.links.some((link) => inAny(doubtful, link.path));
  const writable = [...own, ...placesOf(folders.write).filter(isHonest)];
  return { isHonest, isFixed: (place) => isHonest(place) && !inAny(writable, place.path), writable };
}

export const placesOf = (names: string[]) => [...new Set(names)].flatMap((name) => locate(name) ?? []);
export const inAny = (folders: Place[], file: string) =>
  folders.some((folder) => isInside(folder.path, file));
