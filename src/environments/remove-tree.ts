import { lstat, rmdir, unlink } from "node:fs/promises";
import { findSystemProgram } from "../files/programs.ts";
import { onHost, outputOf } from "./run.ts";

const REMOVAL_TIMEOUT = 600_000;

/** Removes what an agent made. Unlike `fs.rm`, rm(1) is safe against a folder that turns into a link. */
export async function removeTree(file: string): Promise<void> {
  try {
    await ((await lstat(file)).isDirectory() ? rmdir(file) : unlink(file));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return;
    await outputOf(onHost([findSystemProgram("rm") ?? "/bin/rm", "-rf", "--", file]), REMOVAL_TIMEOUT);
  }
}
