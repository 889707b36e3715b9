import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { lstat, mkdir, open, rename, rmdir, unlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { execa } from "execa";
import { stringify as toToml } from "smol-toml";
import type { AgentConfig } from "../config/agent-schema.ts";
import { findSystemProgram } from "./locate.ts";

/**
 * Puts the settings in a managed home back as the config has them. The agent can write there, and one of its
 * workers may be doing so now, so no step follows a symbolic link.
 */
export async function resetHome(home: string, { files, remove }: AgentConfig["home"]): Promise<void> {
  await mkdir(home, { recursive: true, mode: 0o700 });
  for (const name of remove) await reach(home, name.split("/"), removeTree);
  for (const [name, content] of Object.entries(files)) {
    const text = typeof content === "string" ? content : format(name, content);
    await reach(home, name.split("/"), (file) => replaceFile(file, text));
  }
}

/** Removes what an agent made. Unlike `fs.rm`, rm(1) is safe against a folder that turns into a link. */
export async function removeTree(file: string): Promise<void> {
  const stats = await lstat(file).catch(() => undefined);
  if (!stats) return;
  const removal = stats.isDirectory() ? rmdir(file) : unlink(file);
  await removal.catch(() => execa(findSystemProgram("rm") ?? "/bin/rm", ["-rf", "--", file]));
}

function format(name: string, settings: object): string {
  return name.endsWith(".toml") ? toToml(settings) : `${JSON.stringify(settings, null, 2)}\n`;
}

/** Walks down real folders, making them as needed, and hands `act` a name for the last segment. */
async function reach(folder: string, segments: string[], act: (file: string) => Promise<void>) {
  const handle = await open(folder, constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW);
  try {
    // Node has no openat(2). A path through the open descriptor stays in this folder in the same way.
    const pinned = process.platform === "linux" ? `/proc/${process.pid}/fd/${handle.fd}` : folder;
    const [first = "", ...rest] = segments;
    const next = path.join(pinned, first);
    if (rest.length === 0) return await act(next);
    // This leaves a real folder alone. If either step fails otherwise, opening the folder says why.
    await unlink(next).catch(() => {});
    await mkdir(next, 0o700).catch(() => {});
    await reach(next, rest, act);
  } finally {
    await handle.close();
  }
}

// Renamed into place, so that a worker which is starting never reads half a file.
async function replaceFile(file: string, text: string): Promise<void> {
  const draft = `${file}.${randomUUID()}`;
  await writeFile(draft, text, { flag: "wx", mode: 0o600 });
  await rename(draft, file).catch(async () => {
    await removeTree(file);
    await rename(draft, file);
  });
}
