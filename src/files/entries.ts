import { type Dirent, opendirSync } from "node:fs";
import { attempt } from "../async/slices.ts";

/**
 * One at a time, since a folder may hold millions, and none if it cannot be listed. It is synchronous, because a trip
 * through the thread pool for each folder takes longer than reading it.
 */
export function* entriesOf(folder: string): Generator<Dirent> {
  const listing = attempt(() => opendirSync(folder, { bufferSize: 256 }));
  const next = () => attempt(() => listing?.readSync());
  try {
    for (let entry = next(); entry; entry = next()) yield entry;
  } finally {
    listing?.closeSync();
  }
}
