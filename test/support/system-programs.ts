import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, join } from "node:path";
import { PROXY_PORT } from "../../src/config/host.ts";

/** The program's path. Without it a laptop skips its tests, with a notice, and CI fails. */
export function systemProgram(name: string, otherFolders: string[] = []): string | undefined {
  const folders = [...otherFolders, ...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  const path = folders.map((folder) => join(folder, name)).find(existsSync);
  if (path) return path;
  if (process.env.CI) throw new Error(`${name} is not installed, and CI may not skip its tests.`);
  console.warn(`SKIPPED: the tests that need ${name}, which is not installed.`);
  return undefined;
}

/** The proxy's port is free here, but taken inside a sandbox. The others may not have been bound yet. */
const spokenFor = new Set([PROXY_PORT]);

/** For a program that cannot be told to choose a port itself. It is below the range that the kernel hands out. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = 15_000 + Math.floor(Math.random() * 15_000);
    if (spokenFor.has(port)) continue;
    spokenFor.add(port);
    const server = createServer().listen(port, "127.0.0.1");
    if (await once(server, "listening").catch(() => false))
      return new Promise((resolve) => server.close(() => resolve(port)));
  }
}
