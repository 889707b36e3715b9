import { existsSync, readdirSync } from "node:fs";
import path from "node:path";
import { entriesOf } from "../../files/entries.ts";
import { ancestors, findProgram, searchFolders } from "../../files/programs.ts";
import { locate } from "../../files/real-path.ts";
import { readSmallFile } from "../../files/small-file.ts";
import type { Trust } from "../../files/trust.ts";
import type { Command } from "../environment.ts";

// Not the whole prefix: ~/.local/share and ~/.cargo hold their owner's data and keys.
const PREFIX_PARTS = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];

/** Readable as a whole, and too large to search at each launch. */
const IN_SYSTEM = /^\/(usr|s?bin|nix\/store)(\/|$)/;

/** What a program needs to read in order to run: itself, its interpreter, its packages and its PATH. */
export function installationOf({ program, cwd, files, searchPath }: Command, trust: Trust): string[] {
  const script = locate(program);
  const interpreter = script && trust.isFixed(script) ? interpreterOf(script.path, searchPath) : undefined;
  const named = [program, interpreter ?? [], process.execPath, files].flat().flatMap((name) => {
    const place = locate(name);
    return place && trust.isHonest(place) ? [name, ...surroundings(name, place.path)] : [];
  });
  const folders = searchFolders(searchPath);
  return [cwd, ...named, ...folders, ...folders.flatMap((folder) => toolsIn(folder, searchPath, trust))];
}

/** What the programs in a folder of PATH need, where version managers, npm and pipx put it. */
function toolsIn(folder: string, searchPath: string, trust: Trust): string[] {
  const place = locate(folder);
  if (!place?.isFolder || !trust.isFixed(place) || IN_SYSTEM.test(place.path)) return [];
  if (path.basename(folder) === "shims") return [path.dirname(folder)];
  const linked = linksIn(folder).flatMap((link) => {
    const target = locate(link);
    if (!target || target.isFolder || !trust.isFixed(target)) return [];
    const interpreter = interpreterOf(target.path, searchPath);
    const real = interpreter === undefined ? undefined : locate(interpreter);
    const runtime = interpreter && real && trust.isFixed(real) ? [interpreter, ...prefixOf(real.path)] : [];
    return [link, ...prefixOf(target.path), modulesAround(target.path) ?? [], runtime].flat();
  });
  return [...prefixOf(path.join(folder, "program")), ...linked];
}

function linksIn(folder: string): string[] {
  const links = [...entriesOf(folder)].filter((entry) => entry.isSymbolicLink());
  return links.flatMap((link) => findProgram(link.name, folder) ?? []);
}

function surroundings(name: string, real: string): string[] {
  // A virtual environment's interpreter is a link, and its packages lie beside the link.
  return [...prefixOf(name), ...prefixOf(real), ...(isCode(real) ? packageOf(real) : [])];
}

export function prefixOf(file: string): string[] {
  const folder = path.dirname(file);
  return path.basename(folder) === "bin" ? PREFIX_PARTS.map((part) => path.join(folder, "..", part)) : [];
}

export function isCode(file: string): boolean {
  return /\.[cm]?[jt]s$|\/node_modules\//.test(file);
}

export function packageOf(file: string): string[] {
  const installed = modulesAround(file);
  if (installed) return [installed];
  const folders = ancestors(file);
  const modules = folders.map((folder) => path.join(folder, "node_modules"));
  const root = folders.find((folder) => existsSync(path.join(folder, "package.json")));
  if (!root) return modules;
  // A checkout's dot files are where its owner keeps secrets, such as .env and .npmrc.
  const parts = readdirSync(root, { withFileTypes: true }).filter(
    (entry) => !entry.name.startsWith(".") && !entry.isSymbolicLink(),
  );
  return [...parts.map((entry) => path.join(root, entry.name)), ...modules];
}

function modulesAround(file: string): string | undefined {
  return ancestors(file).findLast((folder) => path.basename(folder) === "node_modules");
}

function interpreterOf(realProgram: string, searchPath: string): string | undefined {
  const [name] = shebangOf(realProgram, searchPath);
  return name && path.isAbsolute(name) ? name : undefined;
}

/** The interpreter that a script's first line names, and its options. It is a bare name if it is not on this PATH. */
export function shebangOf(realProgram: string, searchPath: string): string[] {
  const start = readSmallFile(realProgram, 256, { mayCut: true })?.toString() ?? "";
  const [, name, options = ""] = /^#!\s*(?:\S*\/env\s+(?:-\S+\s+)*)?(\S+)(.*)/.exec(start) ?? [];
  return name ? [findProgram(name, searchPath) ?? name, ...options.split(/\s+/).filter(Boolean)] : [];
}
