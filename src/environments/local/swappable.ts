import { closeSync, constants, fstatSync, openSync, realpathSync } from "node:fs";
import { attempt } from "../../async/slices.ts";
import { pinned } from "./pinned.ts";

/* A folder in a workspace can be replaced with a link between the gateway's look at it and the sandbox's. */

const ENTER = `cd "$0" && [ "$(/usr/bin/env PATH=/usr/bin:/bin stat -c %d:%i .)" = "$1" ] || { echo "$2" >&2; exit 1; }
shift 2; exec "$@"`;

/** Goes before a command. It enters the folder, and fails unless that is the one which lies at this path now. */
export function enterReal(folder: string): string[] {
  const fd = openReal(folder);
  const { dev, ino } = fstatSync(fd, { bigint: true });
  closeSync(fd);
  return ["/bin/sh", "-c", ENTER, folder, `${dev}:${ino}`, swapped(folder).message];
}

export function backTo(cwd: string): string[] {
  return ["/bin/sh", "-c", 'cd "$0" && unset OLDPWD && exec "$@"', cwd];
}

/** Gives a descriptor, which the caller closes. Throws if a link lies on the way. */
export function openReal(folder: string): number {
  const fd = attempt(() => openSync(folder, constants.O_RDONLY | constants.O_DIRECTORY));
  if (fd !== undefined && attempt(() => realpathSync.native(pinned({ fd }, folder))) === folder) return fd;
  if (fd !== undefined) closeSync(fd);
  throw swapped(folder);
}

export function swapped(folder: string): Error {
  return new Error(`${folder} is missing, or has been replaced by a link. Put the folder back.`);
}
