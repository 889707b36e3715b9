import { existsSync } from "node:fs";
import { mkdir, readdir, rename, stat, utimes } from "node:fs/promises";
import path from "node:path";
import { HOUR } from "../../../client/durations.ts";
import { messageOf } from "../../rpc/errors.ts";
import { onHost, outputOf, removeTree } from "../run.ts";

const UNUSED_FOR = 24 * HOUR;

const DIGEST = 'cd "$0" && tar --create --sort=name --mtime=@0 --file=- "./$1" | sha256sum';
const COPY = 'cp -RP --preserve=mode,timestamps,links -- "$0" "$1"';

/**
 * Copies, in the data folder, of what an engine cannot mount because it lies in the gateway's own image, such as Node
 * and the agents. Each is named for its content, so nodes share it and an upgrade gets another.
 */
export class Copies {
  /** The folders that this process must keep touching. */
  readonly inUse = new Set<string>();
  private readonly made = new Map<string, Promise<string>>();

  constructor(
    private readonly root: string,
    private readonly makeTemp: () => Promise<string>,
  ) {}

  /** Gives the path of the copy of a file or a folder. */
  async of(original: string, onProgress?: (text: string) => void): Promise<string> {
    const { ino, size, mtimeMs } = await stat(original);
    const key = [original, ino, size, mtimeMs].join();
    const copy = this.made.get(key) ?? this.make(original, onProgress);
    this.made.set(key, copy);
    return copy.catch((error: unknown) => {
      this.made.delete(key);
      throw new Error(`${original} could not be copied to ${this.root}: ${messageOf(error)}`);
    });
  }

  async sweep(): Promise<void> {
    for (const name of await readdir(this.root).catch(() => [])) {
      const folder = path.join(this.root, name);
      if (this.inUse.has(folder) || Date.now() - (await stat(folder)).mtimeMs < UNUSED_FOR) continue;
      // Moved first, so that no node finds half of it.
      const doomed = await this.makeTemp();
      await rename(folder, doomed).finally(() => removeTree(doomed));
    }
  }

  private async make(original: string, onProgress?: (text: string) => void): Promise<string> {
    const name = path.basename(original);
    const folder = path.join(this.root, (await shell(DIGEST, path.dirname(original), name)).slice(0, 24));
    if (!existsSync(folder)) {
      onProgress?.(`Copying ${original} for containers`);
      const draft = await this.makeTemp();
      try {
        await shell(COPY, original, draft);
        await mkdir(this.root, { recursive: true });
        // Another node may have been quicker.
        await rename(draft, folder).catch((error) => existsSync(folder) || Promise.reject(error));
      } finally {
        await removeTree(draft);
      }
    }
    this.inUse.add(folder);
    await utimes(folder, new Date(), new Date());
    return path.join(folder, name);
  }
}

function shell(script: string, ...args: string[]): Promise<string> {
  const variables = { PATH: "/usr/bin:/bin" };
  return outputOf(onHost(["/bin/bash", "-o", "pipefail", "-c", script, ...args], { variables }));
}
