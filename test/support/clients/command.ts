import { join } from "node:path";
import { execa } from "execa";
import { ENGINE_VARIABLES, engineConfig } from "../engines/engine.ts";
import { folderWith } from "../folder.ts";
import { CLI } from "../gateway.ts";

/** Runs `acp-gateway` in a folder, with a home of its own there. A failure does not reject. */
export function runCommand(args, folder, env = {}) {
  return execa(process.execPath, [CLI, ...args], {
    cwd: folder,
    env: { PATH: process.env.PATH, HOME: join(folder, "home"), ...ENGINE_VARIABLES, ...env },
    extendEnv: false,
    reject: false,
  });
}

/** Runs `acp-gateway check` in a new folder with this config and these files. */
export function check(config, files = {}) {
  const folder = folderWith({
    ...files,
    "gateway.yaml": JSON.stringify({
      dataDir: "data",
      sandbox: "off",
      ...engineConfig(config.sandbox),
      ...config,
    }),
  });
  return runCommand(["check"], folder);
}
