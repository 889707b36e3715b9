import { accessSync, constants, lstatSync, readlinkSync, statSync } from "node:fs";
import path from "node:path";

const MAX_LINKS = 40;

export interface Link {
  path: string;
  target: string;
}

/** Where a name really leads, and the symbolic links on the way there. */
export interface Place {
  path: string;
  isFolder: boolean;
  links: Link[];
}

/** Follows an absolute name as the kernel does. Undefined if nothing is there. */
export function locate(name: string): Place | undefined {
  const place: Place = { path: "/", isFolder: true, links: [] };
  const segments = name.split("/");
  try {
    for (let segment = segments.shift(); segment !== undefined; segment = segments.shift()) {
      const next = path.join(place.path, segment);
      const stats = lstatSync(next, { throwIfNoEntry: false });
      if (!stats) return undefined;
      if (!stats.isSymbolicLink()) {
        place.path = next;
        place.isFolder = stats.isDirectory();
        continue;
      }
      const target = readlinkSync(next);
      if (place.links.push({ path: next, target }) > MAX_LINKS) return undefined;
      if (path.isAbsolute(target)) place.path = "/";
      segments.unshift(...target.split("/"));
    }
    return place;
  } catch {
    return undefined;
  }
}

/** The file that a command runs. Relative folders in PATH are skipped: they would be the workspace's. */
export function findProgram(command: string, searchPath: string): string | undefined {
  if (command.includes("/")) return [path.resolve(command)].find(isExecutable);
  return searchFolders(searchPath)
    .map((folder) => path.join(folder, command))
    .find(isExecutable);
}

/** A program for the gateway's own use. npx puts the current project on PATH, where agents can write. */
export function findSystemProgram(name: string): string | undefined {
  const folders = searchFolders(process.env.PATH ?? "").filter((folder) => !folder.includes("node_modules"));
  return findProgram(name, folders.join(path.delimiter));
}

export function searchFolders(searchPath: string): string[] {
  return searchPath.split(path.delimiter).filter((folder) => path.isAbsolute(folder));
}

/** Whether `file` is `folder` or lies under it. Both are real paths. */
export function holds(folder: string, file: string): boolean {
  return file === folder || file.startsWith(folder === "/" ? folder : `${folder}/`);
}

/** The folders above a path, nearest first. */
export function ancestors(file: string): string[] {
  const parent = path.dirname(file);
  return parent === file ? [] : [parent, ...ancestors(parent)];
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}
