import { readFile } from "node:fs/promises";

/** The bytes of memory that these processes hold. One that has ended counts as none. */
export async function treeMemory(pids: number[]): Promise<number> {
  let kilobytes = 0;
  // One at a time, so that a tree of thousands cannot use up the gateway's open files.
  for (const pid of pids) {
    const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
    // Mapped files are left out: every copy of a program shares them, and the kernel can drop them.
    for (const [, amount] of status.matchAll(/^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)/gm))
      kilobytes += Number(amount);
  }
  return kilobytes * 1024;
}
