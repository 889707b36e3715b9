import { randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, lstat, mkdir, open, opendir, realpath, rename, rm } from "node:fs/promises";
import path from "node:path";
import type { Readable } from "node:stream";
import type { Listing } from "../../../client/sessions.ts";
import { clip } from "../../audit.ts";
import { pinned } from "../../environments/host.ts";
import { logIfFault, Refusal, RpcError } from "../../rpc/errors.ts";
import { userRemoved } from "../../users/user.ts";
import { filesBusy } from "../refusals.ts";
import type { Session } from "../session.ts";
import { settle } from "./checkout-actions.ts";

const { O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = constants;
const MAX_ENTRIES = 5000;

interface Upload {
  named: string;
  content: Buffer;
  /** Whether it may take the place of a file that is there. */
  replaces: boolean;
}

/** A file's content, or a folder's entries. `named` starts at the session's `cwd`. */
export async function readPath(session: Session, named: string): Promise<Readable | Listing> {
  // The policy judges a path by its user's workspace, which a removed user no longer has.
  if (!session.user) throw userRemoved();
  const file = session.gate.resolveFile(named, "read");
  const handle = await openFile(file).catch(explain(named));
  const stats = await handle.stat();
  if (stats.isFile()) return handle.createReadStream();
  await using folder = handle;
  if (stats.isDirectory()) return await list(session, file, pinned(folder, file)).catch(explain(named));
  throw new Refusal("invalid_params", `${clip(named)} is neither a file nor a folder, so it cannot be read.`);
}

/** Opens a path that the policy has resolved, for reading. */
export function openFile(file: string): Promise<FileHandle> {
  return inParent(file, false, (inside) => open(inside, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
}

/** Makes the folders above it, and keeps the mode of a file that it replaces. No reader sees half of it. */
export async function writePath(session: Session, upload: Upload): Promise<void> {
  const { named, content } = upload;
  const { record, log, checkout, user } = session;
  const file = session.gate.resolveFile(named, "write");
  await session.admitUpload(content.length);
  if (!checkout) return writeFile(file, upload);
  await settle(session);
  // An undo or the end of a `verify` would take the file away again. On another node, only the state tells of one.
  if ((!session.turn && (await log.isVerifying())) || session.fileOperation) throw filesBusy();
  const writing = writeFile(file, upload).then(async () => {
    if (record.state === "running")
      await checkout.creditUpload(path.relative(checkout.folder, file)).catch(logIfFault);
  });
  session.uploads.add(writing);
  await writing.finally(() => session.uploads.delete(writing));
  const measured = checkout.measure().catch(logIfFault);
  if (user?.maxStorage !== undefined) await measured;
}

async function writeFile(file: string, { named, content, replaces }: Upload): Promise<void> {
  await inParent(file, true, async (inside) => {
    const old = await lstat(inside).catch(() => undefined);
    if (old?.isDirectory() || named.endsWith("/"))
      throw new Refusal("invalid_params", `"${clip(named)}" names a folder. Name a file.`);
    const draft = path.join(path.dirname(inside), `.${randomUUID()}`);
    await using handle = await open(draft, "wx");
    try {
      await handle.writeFile(content);
      if (old?.isFile()) await handle.chmod(old.mode & 0o777);
      // This takes the name, or fails if another file has it, even one that was made just now.
      if (!replaces) await (await open(inside, "wx")).close();
      await rename(draft, inside);
    } finally {
      await rm(draft, { force: true });
    }
  }).catch(explain(named, "written"));
}

/** Leaves out what the policy would not let be read. */
async function list(session: Session, folder: string, inside: string): Promise<Listing> {
  const entries: Listing["entries"] = [];
  const sorted = () => entries.sort((a, b) => (a.name < b.name ? -1 : 1));
  let seen = 0;
  for await (const { name } of await opendir(inside)) {
    if (++seen > MAX_ENTRIES) return { entries: sorted(), truncated: true };
    const stats = await lstat(path.join(inside, name)).catch(() => undefined);
    if (!stats || !session.gate.mayRead(path.join(folder, name))) continue;
    const type = stats.isDirectory() ? "folder" : stats.isSymbolicLink() ? "link" : "file";
    entries.push({ name, type, size: type === "file" ? stats.size : 0 });
  }
  return { entries: sorted() };
}

/**
 * The policy has resolved the path's links, but an agent may lay a new one at any moment. So this opens
 * the folder above, checks that it is the one meant, and hands `act` a name for the file that cannot lead elsewhere.
 */
async function inParent<T>(file: string, makes: boolean, act: (inside: string) => Promise<T>): Promise<T> {
  await using top = await openExactly(path.dirname(file)).catch(async (error: NodeJS.ErrnoException) => {
    if (!makes || error.code !== "ENOENT") throw error;
    await inParent(path.dirname(file), true, (folder) => mkdir(folder, { recursive: true }));
    return openExactly(path.dirname(file));
  });
  return await act(path.join(pinned(top, path.dirname(file)), path.basename(file)));
}

async function openExactly(folder: string): Promise<FileHandle> {
  const handle = await open(folder, O_RDONLY | O_DIRECTORY);
  if ((await realpath(pinned(handle, folder)).catch(() => "")) === folder) return handle;
  await handle.close();
  throw new Refusal("path_denied", "A folder on this path was replaced just now. Try again.");
}

/** The system's own message would name the descriptor, and not the file. */
function explain(named: string, verb = "read"): (error: NodeJS.ErrnoException) => never {
  return (error) => {
    if (error instanceof RpcError) throw error;
    if (verb === "read" && (error.code === "ENOENT" || error.code === "ENOTDIR"))
      throw new Refusal("file_not_found", `There is no ${clip(named)} in this session's folder.`);
    if (error.code === "EEXIST" && error.syscall === "open")
      throw new Refusal("file_exists", `${clip(named)} exists. To replace it, leave out If-None-Match.`);
    if (error.code === "ENOSPC" || error.code === "EDQUOT")
      throw new Refusal(
        "storage_failed",
        "The disk is full. Delete some sessions or free some room, and try again.",
      );
    const [cause] = error.message.split(",");
    throw new Refusal("invalid_params", `${clip(named)} cannot be ${verb} (${cause}).`);
  };
}
