import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { mkdir, open, rename, symlink, unlink, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import { stringify as toToml } from "smol-toml";
import type { AgentConfig } from "../../config/agent-schema.ts";
import { pinned } from "../../environments/host.ts";
import { removeTree } from "../../environments/run.ts";

/**
 * Puts the settings in a managed home back as the config has them. The agent can write there, and one of its
 * workers may be doing so now, so no step follows a symbolic link.
 */
export async function resetHome(home: string, { files, remove }: AgentConfig["home"]): Promise<void> {
  await mkdir(home, { recursive: true, mode: 0o700 });
  for (const name of remove) await reach(home, name.split("/"), removeTree);
  for (const [name, content] of Object.entries(files)) {
    await reach(home, name.split("/"), (file) => replaceFile(file, textOfFile(name, content)));
  }
}

/** One of `home.files`, as it is written. */
export function textOfFile(name: string, content: string | object): string {
  if (typeof content === "string") return content;
  return name.endsWith(".toml") ? toToml(content) : `${JSON.stringify(content, null, 2)}\n`;
}

/** A path in the real home of the gateway's account, which is a lone user's own. */
export function inOwnHome(name: string): string {
  return path.join(homedir(), name);
}

/** Walks down real folders, making them as needed, and hands `act` a name for the last segment. */
export async function reach(folder: string, segments: string[], act: (file: string) => Promise<void>) {
  await using handle = await open(folder, constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW);
  const [first = "", ...rest] = segments;
  const next = path.join(pinned(handle, folder), first);
  if (rest.length === 0) return await act(next);
  // This leaves a real folder alone. If either step fails otherwise, opening the folder says why.
  await unlink(next).catch(() => {});
  await mkdir(next, 0o700).catch(() => {});
  await reach(next, rest, act);
}

export function replaceFile(file: string, content: string | Buffer): Promise<void> {
  return replace(file, (draft) => writeFile(draft, content, { flag: "wx", mode: 0o600 }));
}

export function replaceLink(file: string, target: string): Promise<void> {
  return replace(file, (draft) => symlink(target, draft));
}

// Renamed into place, so that a worker which is starting never reads half a file.
async function replace(file: string, make: (draft: string) => Promise<void>): Promise<void> {
  const draft = path.join(path.dirname(file), `.${randomUUID()}`);
  await make(draft);
  await rename(draft, file).catch(async () => {
    await removeTree(file);
    await rename(draft, file);
  });
}
