import { closeSync, existsSync, openSync, readdirSync, readSync } from "node:fs";
import path from "node:path";
import { ancestors, findProgram, locate, searchFolders } from "./locate.ts";

// Not the whole prefix: ~/.local/share and ~/.cargo hold their owner's data and keys.
const PREFIX_PARTS = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];

/** What a program needs to read in order to run: itself, its interpreter, its packages and its PATH. */
export function installationOf(program: string, files: string[], searchPath: string): string[] {
  const programs = [program, interpreterOf(program, searchPath), process.execPath].flatMap((it) => it ?? []);
  return [...[...programs, ...files].flatMap(withSurroundings), ...searchFolders(searchPath)];
}

function withSurroundings(name: string): string[] {
  const place = locate(name);
  if (!place) return [];
  // A virtual environment's interpreter is a link, and its packages lie beside the link.
  const prefixes = [name, place.path].flatMap(prefixOf);
  return [name, ...prefixes, ...(isCode(place.path) ? packageOf(place.path) : [])];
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
