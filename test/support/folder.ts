import { mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";

export function newFolder(): string {
  return realpathSync(mkdtempSync(join(tmpdir(), "acp-gateway-test-")));
}

/** A gateway's last processes may still be writing in it. Unlike `rmSync`, `rm` lists it anew for each retry. */
export function removeFolder(folder: string): Promise<void> {
  return rm(folder, { recursive: true, force: true, maxRetries: 10 });
}

/** A scratch folder that holds these files, and is removed when the test ends. */
export function folderWith(files: Record<string, string | Buffer> = {}): string {
  const folder = newFolder();
  onTestFinished(() => removeFolder(folder));
  writeFiles(folder, files);
  return folder;
}

export function writeFiles(folder: string, files: Record<string, string | Buffer>): void {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
}
