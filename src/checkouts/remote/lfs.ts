import { existsSync } from "node:fs";
import path from "node:path";
import { Writable } from "node:stream";
import { findSystemProgram } from "../../files/programs.ts";
import { Refusal } from "../../rpc/errors.ts";
import { failure, type Job } from "../programs.ts";
import type { Mirror } from "./mirror.ts";

/** A large file's content, as Git LFS names it. */
export interface LfsObject {
  /** Its SHA-256. */
  oid: string;
  size: number;
}

export function pointerText({ oid, size }: LfsObject): string {
  return `version https://git-lfs.github.com/spec/v1\noid sha256:${oid}\nsize ${size}\n`;
}

/** Where git-lfs keeps an object in one of its folders. */
export function lfsPath(storage: string, oid: string): string {
  return path.join(storage, "objects", oid.slice(0, 2), oid.slice(2, 4), oid);
}

/** Gives the file, which the mirror keeps for the next time. */
export async function downloadLfs(mirror: Mirror, object: LfsObject, job: Job): Promise<string> {
  const file = lfsPath(path.join(mirror.folder, "lfs"), object.oid);
  const output = new Writable({ write: (_chunk, _encoding, done) => done() });
  if (!existsSync(file))
    await gitLfs(mirror, ["lfs", "smudge"], { ...job, input: pointerText(object), output });
  if (!existsSync(file)) throw failure(job.name, `The remote has no LFS object ${object.oid}.`);
  return file;
}

/** Sends these objects from the folder `storage`, unless the remote has them. */
export async function uploadLfs(mirror: Mirror, storage: string, oids: string[], job: Job) {
  const command = ["-c", `lfs.storage=${storage}`, "lfs", "push", "--object-id", "origin"];
  // Older versions of git-lfs take the ids only as arguments.
  for (let first = 0; first < oids.length; first += 1000)
    await gitLfs(mirror, [...command, ...oids.slice(first, first + 1000)], job);
}

async function gitLfs(mirror: Mirror, args: string[], job: Job): Promise<void> {
  if (!findSystemProgram("git-lfs"))
    throw new Refusal(
      "checkout_failed",
      "Files in Git LFS need git-lfs. Ask the operator to install it on the gateway.",
    );
  const { exitCode, stderr } = await mirror.runOnline(["-c", "lfs.locksverify=false", ...args], job);
  if (exitCode !== 0) throw failure(job.name, stderr);
}
