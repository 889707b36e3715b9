import { closeSync, constants, fstatSync, openSync, readSync } from "node:fs";

/** Reads a file that an agent may have replaced. A link, a pipe or, unless it `mayCut`, a larger file gives undefined. */
export function readSmallFile(file: string, maxBytes: number, { mayCut = false } = {}): Buffer | undefined {
  try {
    const descriptor = openSync(file, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      const stats = fstatSync(descriptor);
      if (!stats.isFile() || (stats.size > maxBytes && !mayCut)) return undefined;
      const content = Buffer.alloc(Math.min(stats.size, maxBytes));
      return content.subarray(0, readSync(descriptor, content));
    } finally {
      closeSync(descriptor);
    }
  } catch {
    return undefined;
  }
}
