import fs, { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { diskLevels, isExhausted } from "../../src/resources/disk-levels.ts";
import { Disks } from "../../src/resources/disks.ts";
import { StorageLimits } from "../../src/resources/storage-limit.ts";
import { replaceBuiltin } from "../support/builtins.ts";
import { scratch } from "../support/gateway.ts";
import { hasSmallDisks, smallDisk } from "../support/small-disk.ts";

const [MB, GB] = [2 ** 20, 2 ** 30];

/** Users with a workspace each in this folder, and the names of those who have been stopped. */
function teamIn(folder, settings = {}) {
  const users = new Map();
  const stopped = [];
  const context = {
    config: { dataDir: folder, auth: { tokens: [] } },
    users: { peek: (name) => users.get(name) },
    store: { sessions: { list: async () => ({ sessions: [] }), usage: async () => ({ bytes: 0 }) } },
    checkouts: { placesOf: async () => [], dropWarm: async () => false },
    logger: { warn() {} },
  };
  const programOf = (name) => {
    const user = { name, workspace: join(folder, name), ...settings };
    users.set(name, user);
    mkdirSync(user.workspace);
    return {
      user,
      write: (file, megabytes) => writeFileSync(join(user.workspace, file), Buffer.alloc(megabytes * MB, 1)),
      remove: (file) => rmSync(join(user.workspace, file)),
    };
  };
  const stop = async ([{ user }]) => void stopped.push(user.name);
  return { context, stop, stopped, programOf };
}

function everyDiskReports(space) {
  replaceBuiltin(fs, "statfsSync", () => ({ bsize: 1, blocks: 0, bavail: 0, files: 0, ffree: 0, ...space }));
}

describe.skipIf(!hasSmallDisks)("on a disk of 100 MB, which is short below 10 MB", () => {
  async function withFree(megabytes) {
    const disk = await smallDisk(100);
    writeFileSync(join(disk.fromOutside, "filler"), Buffer.alloc(disk.free() - megabytes * MB));
    const { context, stop, stopped, programOf } = teamIn(disk.fromOutside);
    const programs = ["ann", "bob", "cat"].map(programOf);
    const disks = new Disks(context, stop);
    const check = () => disks.check(programs);
    await check();
    return { disks, check, stopped, programs, ann: programs[0] };
  }

  test.for([9, 11])(
    "with %d MB free, a user is stopped for taking half of it, and not before",
    async (free) => {
      const { check, stopped, ann } = await withFree(free);
      for (const file of ["a", "b", "c"]) {
        ann.write(file, 1);
        await check();
      }
      expect(stopped).toEqual([]);
      ann.write("d", 3);
      await check();
      expect(stopped).toEqual(["ann"]);
    },
  );

  test("of several users who fill it together, one is stopped", async () => {
    const { check, stopped, programs } = await withFree(9);
    for (const program of programs) program.write("a", 2);
    await check();
    expect(stopped).toHaveLength(1);
  });

  test("a user who was stopped can upload once they have cleaned up, though it is still short", async () => {
    const { disks, check, ann } = await withFree(9);
    ann.write("hoard", 6);
    await check();
    expect(() => disks.admit(ann.user, 1)).toThrow("nearly full");
    ann.remove("hoard");
    expect(() => disks.admit(ann.user, 1)).not.toThrow();
  });

  test("uploads count toward a user's part only while they take room", async () => {
    const { disks, ann } = await withFree(9);
    const upload = (file) => {
      disks.admit(ann.user, MB);
      ann.write(file, 1);
    };
    for (let round = 0; round < 5; round++) upload("a");
    upload("b");
    expect(() => upload("c")).toThrow("nearly full");
    ann.remove("b");
    expect(() => upload("c")).not.toThrow();
  });
});

test("a large disk that is always short is read no more often than an empty one", async () => {
  everyDiskReports({ blocks: 100 * GB, bavail: 4.5 * GB });
  const { context, stop, programOf } = teamIn(scratch());
  expect(await new Disks(context, stop).check([programOf("ann")])).toBe(1000);
});

test.for([
  { name: "btrfs", type: 0x9123683e, files: 0, ffree: 0, isFull: false },
  { name: "CephFS in the kernel", type: 0xc36400, files: 1038, ffree: 2 ** 64, isFull: false },
  { name: "CephFS over FUSE", type: 0x65735546, files: 1038, ffree: 0, isFull: false },
  { name: "ext4", type: 0xef53, files: 1038, ffree: 0, isFull: true },
])("$name with $ffree of $files inodes free is full: $isFull", ({ isFull, ...space }) => {
  everyDiskReports(space);
  expect(diskLevels([scratch()]).some(isExhausted)).toBe(isFull);
});

test("a user who was over maxStorage before the gateway started is stopped only after adding more", async () => {
  const { context, stop, stopped, programOf } = teamIn(scratch(), { maxStorage: 5 * MB });
  const [ann, disks] = [programOf("ann"), { consumed: 0 }];
  const limits = new StorageLimits(context, disks, stop);
  ann.write("old", 10);
  limits.check([ann]);
  await expect(limits.admit(ann.user, [ann], 1)).rejects.toThrow("no room");
  expect(stopped).toEqual([]);

  ann.write("new", 5);
  disks.consumed += 5 * MB;
  await expect.poll(() => limits.check([ann]) ?? stopped, { timeout: 15_000 }).toContain("ann");
});

test("a new checkout counts at once, although the disks show no loss", async () => {
  const { context, stop, programOf } = teamIn(scratch(), { maxStorage: 10 * MB });
  const ann = programOf("ann");
  const limits = new StorageLimits(context, { consumed: 0 }, stop);
  await limits.admit(ann.user, [], 0);
  ann.write("cloned", 4);
  context.store.sessions.usage = async () => ({ bytes: 4 * MB });
  context.checkouts.placesOf = async () => [{ folder: ann.user.workspace, bytes: 4 * MB }];
  await expect(limits.admit(ann.user, [], 8 * MB)).rejects.toThrow("no room");
  await limits.admit(ann.user, [], 5 * MB);
});
