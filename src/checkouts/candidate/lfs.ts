import { createHash } from "node:crypto";
import { Writable } from "node:stream";
import { LRUCache } from "lru-cache";
import { type LfsObject, lfsPath, pointerText } from "../remote/lfs.ts";
import type { WorkTree } from "../work-tree.ts";

const MAX_POINTER_BYTES = 1024;
const POINTER =
  /^version https:\/\/git-lfs\.github\.com\/spec\/v1\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\nsize (\d+)\n/;

/** A file that the attributes give to Git LFS. */
export interface LfsFile extends LfsObject {
  /** The blob that has its content. Absent if git has only the pointer. */
  content?: string;
}

/** By the blob's id. A review reads the same large files again and again. */
const known = new LRUCache<string, LfsFile>({ max: 10_000 });

/** Reads a blob that is either a pointer or the content for one. */
export async function lfsFileOf(workTree: WorkTree, blob: string): Promise<LfsFile> {
  const cached = known.get(blob);
  if (cached) return cached;
  const hash = createHash("sha256");
  let [start, size] = ["", 0];
  const output = new Writable({
    write(chunk: Buffer, _encoding, done) {
      hash.update(chunk);
      if (size < MAX_POINTER_BYTES) start += chunk.toString("latin1", 0, MAX_POINTER_BYTES);
      size += chunk.length;
      done();
    },
  });
  await workTree.run("git cat-file blob $1", { args: [blob], output });
  const [, oid, named] = (size < MAX_POINTER_BYTES && POINTER.exec(start)) || [];
  const file = oid ? { oid, size: Number(named) } : { oid: hash.digest("hex"), size, content: blob };
  known.set(blob, file);
  return file;
}

/** Gives the id of the pointer's blob. */
export function writePointer(workTree: WorkTree, file: LfsObject): Promise<string> {
  return workTree.line("git hash-object -w --stdin", { input: pointerText(file) });
}

/** Streams its content, from the blob or else from the checkout's own store. Writes nothing if neither has it. */
export async function readContent(
  workTree: WorkTree,
  { oid, content = "" }: LfsFile,
  output: Writable,
): Promise<void> {
  const stored = lfsPath(".git/lfs", oid);
  const script = 'enter; if [ -n "$1" ]; then git cat-file blob $1; elif [ -f $2 ]; then cat $2; fi';
  await workTree.run(script, { args: [content, stored], output });
}
