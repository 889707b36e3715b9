import { lstatSync, readlinkSync, type Stats } from "node:fs";
import path from "node:path";

const MAX_LENGTH = 4096;
/** Ends a loop of links, and bounds the time that one path can take. */
const MAX_STEPS = 128;

export interface Symlink {
  path: string;
  target: string;
}

/** Where a name really leads, and the symbolic links on the way there. */
export interface Place {
  path: string;
  exists: boolean;
  isFolder: boolean;
  links: Symlink[];
}

/**
 * The file that opening an absolute path would touch, once any missing folders were made.
 * Unlike `realpath`, it follows dangling links. Gives undefined where there is no such answer.
 */
export function realPath(absolute: string): string | undefined {
  const place = follow(absolute);
  // A link in /proc leads somewhere else for each process that follows it.
  return place?.links.some((link) => isInside("/proc", link.path)) ? undefined : place?.path;
}

/** Undefined if nothing is there. */
export function locate(absolute: string): Place | undefined {
  const place = follow(absolute);
  return place?.exists ? place : undefined;
}

/** Whether `file` is `folder` or lies below it. Both are absolute and normalized. */
export function isInside(folder: string, file: string): boolean {
  return file === folder || file.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
}

/** Follows a path as the kernel does. */
function follow(absolute: string): Place | undefined {
  if (absolute.length > MAX_LENGTH || absolute.includes("\0")) return undefined;
  const place: Place = { path: "/", exists: true, isFolder: true, links: [] };
  const pending = absolute.split("/").reverse();
  try {
    for (let steps = 1; pending.length > 0; steps++) {
      if (steps > MAX_STEPS) return undefined;
      // `place.path` holds no link, so joining `..` to it goes where the kernel would.
      const next = path.join(place.path, pending.pop() ?? "");
      const stats = statOf(next);
      if (!stats?.isSymbolicLink()) {
        Object.assign(place, {
          path: next,
          exists: place.exists && !!stats,
          isFolder: !!stats?.isDirectory(),
        });
        continue;
      }
      // A target that is not UTF-8 would be looked up under another name than the kernel uses.
      const target = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(
        readlinkSync(next, "buffer"),
      );
      place.links.push({ path: next, target });
      if (path.isAbsolute(target)) place.path = "/";
      pending.push(...target.split("/").reverse());
    }
    return place;
  } catch {
    return undefined;
  }
}

function statOf(file: string): Stats | undefined {
  try {
    return lstatSync(file, { throwIfNoEntry: false });
  } catch (error) {
    // A file in the way counts as a missing folder, or the answer would show which files exist elsewhere.
    if ((error as NodeJS.ErrnoException).code === "ENOTDIR") return undefined;
    throw error;
  }
}
