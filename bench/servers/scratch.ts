import { mkdtempSync, realpathSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

const cleanUps: (() => unknown)[] = [];

/** Runs when the suite ends, however it ends. */
export function afterSuite(cleanUp: () => unknown): void {
  cleanUps.push(cleanUp);
}

export async function endSuite(): Promise<void> {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
}

export function scratch(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "acp-gateway-bench-")));
  afterSuite(() => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}
