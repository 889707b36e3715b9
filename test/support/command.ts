import { join } from "node:path";
import { execa } from "execa";
import { CLI } from "./gateway.ts";

/** Runs `acp-gateway` in a folder, with a home of its own there. A failure does not reject. */
export function runCommand(args, folder, env = {}) {
  return execa(process.execPath, [CLI, ...args], {
    cwd: folder,
    env: { PATH: process.env.PATH, HOME: join(folder, "home"), ...env },
    extendEnv: false,
    reject: false,
  });
}
