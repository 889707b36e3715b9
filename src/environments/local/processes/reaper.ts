import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { fileURLToPath } from "node:url";
import { ignore } from "../../../async/waiting.ts";

const PROGRAM = fileURLToPath(new URL("reaper-main.js", import.meta.url));

/**
 * Sees to it that the workers end if this process is killed. A shell waits on a pipe from here, which
 * the kernel closes however the process ends. Returns its disposer.
 */
export function startReaper(dataDir: string): () => void {
  if (process.platform !== "linux") return ignore;
  const args = ["-c", 'read -r _; exec "$@"', "acp-gateway-reaper", process.execPath, PROGRAM, dataDir];
  const shell = spawn("/bin/sh", args, {
    cwd: "/",
    env: {},
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  // Without it, the next start on this data folder does the same work.
  shell.on("error", ignore).unref();
  (shell.stdin as Socket).unref();
  return () => void shell.kill();
}
