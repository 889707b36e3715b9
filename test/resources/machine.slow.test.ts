import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { makeCgroup } from "../../bench/servers/cgroup.ts";
import { withRepository } from "../support/checkouts.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { hasSmallDisks, smallDisk } from "../support/small-disk.ts";

/* No test here sets a limit in the config, unless its name says so. The bounds are the machine's. */

const NODE = process.execPath;
const HOG = join(import.meta.dirname, "../support/agents/hog.mjs");
const hog = (kind, amount, folder = "") => `${NODE} ${HOG} ${kind} ${amount} ${folder}`;
const stoppedFor = (quota) => ({ data: { code: "quota_exceeded", quota } });

const team = (ann = {}) => ({
  auth: {
    tokens: [
      { name: "ann", token: "ann", ...ann },
      { name: "bob", token: "bob" },
    ],
  },
  agents: { scripted: scripted({ sandbox: { read: [HOG] } }) },
});

const hasCgroups = await (async () => makeCgroup({ tasks: 10, megabytes: 10 }).remove())().then(
  () => true,
  (error) => console.warn(`SKIPPED: the tests of a container's limits (${error.message})`),
);

async function seat(gateway, token) {
  const client = await connectRaw(gateway, { token });
  const sessionId = await client.newSession();
  const run = (...steps) => client.run(sessionId, ...steps);
  return { client, sessionId, run, shell: async (command) => (await run(["shell", command])).text };
}

/** Has the user's agent start a program and write a file, turn after turn, until the work has ended. */
async function workingBeside(user, work) {
  let hasEnded = false;
  const outcome = work
    .catch((error) => error)
    .finally(() => {
      hasEnded = true;
    });
  do expect(await user.shell("sleep 0.1; echo fine > note; cat note")).toBe("fine\n");
  while (!hasEnded);
  return outcome;
}

describe.skipIf(!hasCgroups)("in a container of 200 tasks and 768 MB", () => {
  function container() {
    const cgroup = makeCgroup({ tasks: 200, megabytes: 768 });
    onTestFinished(() => cgroup.remove());
    const node = join(scratch(), "node");
    writeFileSync(node, `#!/bin/sh\n${cgroup.enter} && exec "${NODE}" "$@"\n`, { mode: 0o755 });
    const start = (config) => {
      process.execPath = node;
      return serve(config).finally(() => {
        process.execPath = NODE;
      });
    };
    return { node, start };
  }

  test.for([
    { sandbox: "bubblewrap", quota: "processes", amount: 250 },
    { sandbox: "off", quota: "processes", amount: 250 },
    { sandbox: "bubblewrap", quota: "memory", amount: 900 },
    { sandbox: "landlock", quota: "memory", amount: 900 },
  ])(
    "the user who uses up the $quota is stopped, with sandbox: $sandbox",
    async ({ sandbox, quota, amount }) => {
      const gateway = await container().start({ ...team(), sandbox });
      const [ann, bob] = [await seat(gateway, "ann"), await seat(gateway, "bob")];
      expect(await workingBeside(bob, ann.shell(hog(quota, amount)))).toMatchObject(stoppedFor(quota));
      expect(await ann.shell("echo again")).toBe("again\n");
      const { records } = await (await gateway.fetch("/v2/audit?event=resources", { token: "ann" })).json();
      expect(records).toMatchObject([{ decision: "deny", rule: quota }]);
    },
  );

  test("files in a sandbox's /dev/shm count as memory", async () => {
    const gateway = await container().start({ ...team(), sandbox: "bubblewrap" });
    const ann = await seat(gateway, "ann");
    await expect(ann.shell(`PAUSE=4 ${hog("disk", 900, "/dev/shm")}`)).rejects.toMatchObject(
      stoppedFor("memory"),
    );
  });

  test("a verify is stopped too, and gives no verdict", async () => {
    const app = { verify: hog("processes", 250) };
    const { open } = await withRepository({
      ...team(),
      sandbox: "bubblewrap",
      app,
      start: container().start,
    });
    const answer = await (await open()).json("/verify", { method: "POST" });
    expect(answer).toMatchObject({ code: "quota_exceeded", detail: expect.stringContaining("processes") });
  });

  test("a user who is stopped between turns hears why at the next one", async () => {
    const gateway = await container().start(team());
    const ann = await seat(gateway, "ann");
    await ann.shell(`${hog("processes", 250)} > /dev/null 2>&1 &`);
    await until(() => expect(gateway.stderr).toContain("a user's programs were stopped"));
    await expect(ann.shell("true")).rejects.toMatchObject(stoppedFor("processes"));
    expect(await ann.shell("echo again")).toBe("again\n");
  });

  test("nobody is stopped for the memory that a program outside the gateway takes", async () => {
    const { node, start } = container();
    const gateway = await start(team());
    const ann = await seat(gateway, "ann");
    const turn = ann.shell(`${NODE} -e '
      held = Buffer.alloc(150e6, 1); fs.writeFileSync("ready", "");
      setInterval(() => fs.existsSync("go") && process.exit(), 20)'`);
    turn.catch(() => {});
    const workspace = join(gateway.folder, "workspaces/ann");
    await until(() => expect(existsSync(join(workspace, "ready"))).toBe(true));
    // It takes all but 70 MB in two rushes, and holds each for long enough to be seen.
    const machine = new URL("../../dist/src/environments/local/processes/machine.js", import.meta.url);
    const code = `import("${machine}").then(async ({ memoryLevel }) => {
      held = [];
      for (const left of [140e6, 70e6]) {
        while (held.length < 200 && memoryLevel().free > left) held.push(Buffer.alloc(4e6, 1));
        await timers.promises.setTimeout(700);
      } })`;
    expect(await once(spawn(node, ["-e", code], { stdio: "inherit" }), "exit")).toEqual([0, null]);
    writeFileSync(join(workspace, "go"), "");
    expect(await turn).toBe("");
  });
});

describe.skipIf(!hasSmallDisks)("on a disk of 150 MB and 6,000 files", () => {
  async function onSmallDisk(config = {}) {
    const disk = await smallDisk(150, 6000);
    mkdirSync(join(disk.fromOutside, "tmp"));
    const places = { dataDir: join(disk.path, "data"), workspace: join(disk.path, "work/{user}") };
    const whole = { ...team(), ...places, ...config };
    const gateway = await disk.inside(() => serve(whole, { env: { TMPDIR: join(disk.path, "tmp") } }));
    return { disk, gateway, ann: await seat(gateway, "ann"), bob: await seat(gateway, "bob") };
  }

  test.for([
    { sandbox: "bubblewrap", kind: "disk", amount: 200, folder: "/tmp" },
    { sandbox: "landlock", kind: "disk", amount: 200, folder: "." },
    { sandbox: "off", kind: "files", amount: 8000, folder: "$HOME" },
  ])(
    "the user who fills $folder ($kind) is stopped and can clean up, with sandbox: $sandbox",
    async ({ sandbox, kind, amount, folder }) => {
      const { disk, ann, bob } = await onSmallDisk({ sandbox });
      expect(await workingBeside(bob, ann.shell(hog(kind, amount, folder)))).toMatchObject(
        stoppedFor("disk"),
      );
      await ann.shell(`rm -rf ${folder}/hoard`);
      await until(() => expect(disk.free()).toBeGreaterThan(100e6));
    },
  );

  test("a user who takes all of it at once can still clean up", async () => {
    const { disk, ann, bob } = await onSmallDisk();
    const turn = ann.shell("head -c 200M /dev/zero > hoard; sleep 15");
    await expect(turn).rejects.toMatchObject(stoppedFor("disk"));
    await ann.shell("rm hoard");
    expect(disk.free()).toBeGreaterThan(100e6);
    expect(await bob.shell("echo fine")).toBe("fine\n");
  });

  test("in a shared workspace, only the user who fills it is stopped", async () => {
    const disk = await smallDisk(100);
    const config = { ...team(), workspace: disk.path };
    const gateway = await disk.inside(() => serve(config));
    const [ann, bob] = [await seat(gateway, "ann"), await seat(gateway, "bob")];
    expect(await workingBeside(ann, bob.shell(hog("disk", 200)))).toMatchObject(stoppedFor("disk"));
  });

  test("the largest user is not stopped when another program fills it, and the one who takes the rest is", async () => {
    const { disk, gateway, ann, bob } = await onSmallDisk();
    await ann.shell("head -c 80M /dev/zero > dataset");
    await bob.shell("sleep 0.2");
    writeFileSync(join(disk.fromOutside, "filler"), Buffer.alloc(disk.free() - 13e6));
    await workingBeside(
      ann,
      until(() => expect(gateway.stderr).toContain("no user's program is the cause")),
    );
    expect(await workingBeside(ann, bob.shell(`PAUSE=100 ${hog("disk", 20)}`))).toMatchObject(
      stoppedFor("disk"),
    );
    const upload = { token: "bob", method: "PUT", body: "more" };
    expect((await gateway.fetch(`/v2/sessions/${bob.sessionId}/files/more`, upload)).status).toBe(429);
  });

  test.for(["$TMPDIR", "."])(
    "maxStorage counts the files in %s, and leaves a way to delete them",
    async (folder) => {
      const { gateway, ann } = await onSmallDisk(team({ maxStorage: "20MB" }));
      const upload = async (megabytes) => {
        const init = { token: "ann", method: "PUT", body: Buffer.alloc(megabytes * 1e6) };
        return (await gateway.fetch(`/v2/sessions/${ann.sessionId}/files/upload`, init)).ok;
      };
      await expect(ann.shell(hog("disk", 60, folder))).rejects.toMatchObject(stoppedFor("maxStorage"));
      if (folder === ".") expect(await upload(1)).toBe(false);
      await ann.shell(`sleep 0.5; rm -f ${folder}/hoard`);
      expect(await upload(1)).toBe(true);
    },
  );
});
