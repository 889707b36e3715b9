import { createHash, randomUUID } from "node:crypto";
import { createWriteStream } from "node:fs";
import { mkdir } from "node:fs/promises";
import path from "node:path";
import { PassThrough } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { Repository } from "../../config/repository-schema.ts";
import type { Config } from "../../config/schema.ts";
import { removeTree } from "../../environments/run.ts";
import { logIfFault, messageOf, Refusal, RpcError } from "../../rpc/errors.ts";
import type { Candidate } from "../candidate/candidate.ts";
import { type LfsFile, readContent } from "../candidate/lfs.ts";
import { draftsFolder } from "../places.ts";
import { failure, messageIn } from "../programs.ts";
import { objectsOf, type WorkTree } from "../work-tree.ts";
import { downloadLfs, lfsPath, uploadLfs } from "./lfs.ts";
import type { Mirror } from "./mirror.ts";
import { placeInWorkspace, trusting } from "./read-remote.ts";

const PACK =
  'git rev-list --objects $1 --not --all > "$TMPDIR/objects"; git pack-objects -q --stdout < "$TMPDIR/objects"';
const PUSH = ["push", "--no-verify", "--no-follow-tags", "--no-signed", "--no-recurse-submodules"];

/**
 * What is sent leaves the sandbox into a folder of its own, where it is checked. It stays out of the mirror, since
 * other users' checkouts are copies of that, and the remote may refuse it.
 */
export async function send(
  config: Config,
  workTree: WorkTree,
  mirror: Mirror,
  { commit, lfs }: Candidate,
  branch: string,
): Promise<void> {
  const draft = path.join(draftsFolder(config), randomUUID());
  try {
    await mkdir(path.join(draft, "pack"), { recursive: true });
    await sendLargeFiles(workTree, mirror, lfs, path.join(draft, "lfs"));
    await sendCommit(workTree, mirror, { commit, branch }, draft);
  } catch (error) {
    throw error instanceof RpcError ? error : workTree.failure(messageOf(error));
  } finally {
    await removeTree(draft).catch(logIfFault);
  }
}

async function sendCommit(
  workTree: WorkTree,
  mirror: Mirror,
  { commit, branch }: { commit: string; branch: string },
  objects: string,
) {
  const { job } = workTree;
  const env = { GIT_OBJECT_DIRECTORY: objects, GIT_ALTERNATE_OBJECT_DIRECTORIES: objectsOf([mirror.folder]) };
  const pack = new PassThrough();
  const [, checked] = await Promise.all([
    workTree.run(PACK, { args: [commit], output: pack }).finally(() => pack.end()),
    // If it stops early, the rest of the pack must still go somewhere.
    mirror
      .run(["index-pack", "--stdin", "--strict"], { ...job, env, input: pack })
      .finally(() => pack.unpipe().resume()),
  ]);
  if (checked.exitCode !== 0) throw workTree.failure(checked.stderr);
  const { repository } = mirror;
  const command = [...PUSH, ...trusting(repository, "receive-pack"), "--", repository.url];
  const { exitCode, stderr } = await mirror.runOnline([...command, `${commit}:refs/heads/${branch}`], {
    ...job,
    env,
  });
  if (exitCode !== 0) throw pushFailure(job.name, branch, stderr);
}

/** Before the commit, so that no pointer on the remote leads to nothing. */
async function sendLargeFiles(workTree: WorkTree, mirror: Mirror, files: LfsFile[], storage: string) {
  const found: string[] = [];
  for (const file of files) {
    if (await copyOut(workTree, file, lfsPath(storage, file.oid))) found.push(file.oid);
    // The checkout has only the pointer, as when it has moved one. This fails unless the remote has the rest.
    else await downloadLfs(mirror, file, workTree.job);
  }
  await uploadLfs(mirror, storage, found, workTree.job);
}

/** False if the checkout has no content with the file's hash. */
async function copyOut(workTree: WorkTree, file: LfsFile, copy: string): Promise<boolean> {
  await mkdir(path.dirname(copy), { recursive: true });
  const hash = createHash("sha256");
  const content = new PassThrough();
  const written = pipeline(content, createWriteStream(copy));
  content.on("data", (chunk: Buffer) => hash.update(chunk));
  await Promise.all([written, readContent(workTree, file, content).finally(() => content.end())]);
  return hash.digest("hex") === file.oid;
}

/** A push to a local path runs that repository's hooks, with the gateway's rights. */
export function checkRemote(config: Config, repository: Repository): void {
  if (!placeInWorkspace(config, repository)) return;
  throw new Refusal(
    "policy_denied",
    `The repository "${repository.name}" lies in a workspace, where an agent could write hooks that a push would run. ` +
      "Apply the session's diff there, or have the operator move the repository.",
  );
}

function pushFailure(name: string, branch: string, stderr: string): Refusal {
  if (!/\[(remote )?rejected\]|error: 403/.test(stderr))
    return failure(name, stderr, "The work is safe. Try again.");
  const fix = stderr.includes("[rejected]")
    ? "Someone has added to the branch just now, and a push is never forced. Read the changes, and push again."
    : "The work is safe. Mend that, and push again.";
  return new Refusal(
    "push_rejected",
    `The remote refused the push to ${branch}: ${messageIn(stderr)}\n${fix}`,
  );
}
