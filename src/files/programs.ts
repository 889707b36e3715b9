import { accessSync, constants, statSync } from "node:fs";
import path from "node:path";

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

/** Throws if it is missing. An ordinary user's PATH often lacks the folder of ip(8). */
export function requireSystemProgram(name: string): string {
  const file = findSystemProgram(name) ?? findProgram(name, "/usr/sbin:/sbin");
  if (!file) throw new Error(`${name} is not on PATH`);
  return file;
}

export function searchFolders(searchPath: string): string[] {
  return searchPath.split(path.delimiter).filter((folder) => path.isAbsolute(folder));
}

/** The folders above a path, nearest first. */
export function ancestors(file: string): string[] {
  const parent = path.dirname(file);
  return parent === file ? [] : [parent, ...ancestors(parent)];
}

export function isReadable(file: string): boolean {
  try {
    accessSync(file, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}
