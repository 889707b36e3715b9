import { closeSync, existsSync, openSync, readdirSync, readSync } from "node:fs";
import path from "node:path";
import { ancestors, findProgram, locate, type Place, searchFolders } from "./locate.ts";

// Not the whole prefix: ~/.local/share and ~/.cargo hold their owner's data and keys.
const PREFIX_PARTS = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];

export interface Command {
  program: string;
  cwd: string;
  /** What its command line and variables name. Those that are not files are ignored. */
  files: string[];
  searchPath: string;
}

interface Trust {
  /** No agent could have laid the way there. */
  isHonest(place: Place): boolean;
  /** Nor could one have written what is there. */
  isFixed(place: Place): boolean;
}

/** What a program needs to read in order to run: itself, its interpreter, its packages and its PATH. */
export function installationOf({ program, cwd, files, searchPath }: Command, trust: Trust): string[] {
  const script = locate(program);
  const interpreter = script && trust.isFixed(script) ? interpreterOf(program, searchPath) : undefined;
  const named = [program, interpreter ?? [], process.execPath, files].flat().flatMap((name) => {
    const place = locate(name);
    return place && trust.isHonest(place) ? [name, ...surroundings(name, place.path)] : [];
  });
  return [cwd, ...named, ...searchFolders(searchPath)];
}

function surroundings(name: string, real: string): string[] {
  // A virtual environment's interpreter is a link, and its packages lie beside the link.
  return [...prefixOf(name), ...prefixOf(real), ...(isCode(real) ? packageOf(real) : [])];
}

function prefixOf(file: string): string[] {
  const folder = path.dirname(file);
  return path.basename(folder) === "bin" ? PREFIX_PARTS.map((part) => path.join(folder, "..", part)) : [];
}

function isCode(file: string): boolean {
  return /\.[cm]?[jt]s$|\/node_modules\//.test(file);
}

function packageOf(file: string): string[] {
  const folders = ancestors(file);
  const installed = folders.findLast((folder) => path.basename(folder) === "node_modules");
  if (installed) return [installed];
  const modules = folders.map((folder) => path.join(folder, "node_modules"));
  const root = folders.find((folder) => existsSync(path.join(folder, "package.json")));
  if (!root) return modules;
  // A checkout's dot files are where its owner keeps secrets, such as .env and .npmrc.
  const parts = readdirSync(root, { withFileTypes: true }).filter(
    (entry) => !entry.name.startsWith(".") && !entry.isSymbolicLink(),
  );
  return [...parts.map((entry) => path.join(root, entry.name)), ...modules];
}

function interpreterOf(program: string, searchPath: string): string | undefined {
  const [, name] = /^#!\s*(?:\S*\/env\s+(?:-\S+\s+)*)?(\S+)/.exec(firstBytes(program)) ?? [];
  return name && findProgram(name, searchPath);
}

function firstBytes(file: string): string {
  const descriptor = openSync(file, "r");
  try {
    const buffer = Buffer.alloc(256);
    return buffer.toString("utf8", 0, readSync(descriptor, buffer));
  } finally {
    closeSync(descriptor);
  }
}
