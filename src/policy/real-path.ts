import { lstatSync, readlinkSync } from "node:fs";
import path from "node:path";

const MAX_LENGTH = 4096;
/** Ends a loop of links, and bounds the time that one path can take. */
const MAX_STEPS = 128;

/**
 * The file that opening an absolute path would touch, once any missing folders were made.
 * Unlike `realpath`, it follows dangling links. Gives undefined where there is no such answer.
 */
export function realPath(absolute: string): string | undefined {
  if (absolute.length > MAX_LENGTH || absolute.includes("\0")) return undefined;
  const pending = absolute.split("/").reverse();
  let current = "/";
  let steps = 0;
  for (let segment = pending.pop(); segment !== undefined; segment = pending.pop()) {
    if (++steps > MAX_STEPS) return undefined;
    // `current` holds no link, so joining `..` to it goes where the kernel would.
    const next = path.join(current, segment);
    let target: string | undefined;
    try {
      target = linkTarget(next);
    } catch (error) {
      // A file in the way counts as a missing folder, or the answer would show which files exist elsewhere.
      if ((error as NodeJS.ErrnoException).code !== "ENOTDIR") return undefined;
    }
    if (target === undefined) {
      current = next;
      continue;
    }
    // A link in /proc leads somewhere else for each process that follows it.
    if (isInside("/proc", next)) return undefined;
    if (path.isAbsolute(target)) current = "/";
    pending.push(...target.split("/").reverse());
  }
  return current;
}

/** Whether `file` is `folder` or lies below it. Both are absolute and normalized. */
export function isInside(folder: string, file: string): boolean {
  return file === folder || file.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
}

function linkTarget(file: string): string | undefined {
  if (!lstatSync(file, { throwIfNoEntry: false })?.isSymbolicLink()) return undefined;
  // A target that is not UTF-8 would be looked up under another name than the kernel uses.
  return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(readlinkSync(file, "buffer"));
}
