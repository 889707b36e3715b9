import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { areAllZombies } from "../../src/environments/local/processes/descendants.ts";
import { helper } from "../../src/environments/local/processes/helper.ts";
import { cgroupFolders } from "../../src/environments/local/processes/machine.ts";
import { stopGroup } from "../../src/environments/local/processes/signals.ts";
import { finish } from "../../src/environments/run.ts";
import { until } from "../support/gateway.ts";
import { exitOf } from "../support/processes.ts";

const never = () => new AbortController().signal;

async function spawn(command, args, onServer) {
  const child = await helper.spawn({ command, args, cwd: "/", env: {}, servers: onServer ? 1 : 0 }, onServer);
  onTestFinished(() => stopGroup(child.pid));
  return { ...child, stop: () => stopGroup(child.pid) };
}

const shell = (script) => spawn("/bin/sh", ["-c", script]);

test("a process group whose members have ended counts as gone, though nobody has collected them", async () => {
  // sleep(1) never collects the child that it inherits.
  const parent = await shell("setsid sh -c 'echo $$; exec sleep 60' & exec sleep 60");
  const group = Number((await once(parent.stdout, "data"))[0]);
  expect(await areAllZombies([group])).toBe(false);
  await until(() => expect(readFileSync(`/proc/${parent.pid}/comm`, "utf8")).toBe("sleep\n"));
  process.kill(group);
  await until(async () => expect(await areAllZombies([group])).toBe(true));
  expect(process.kill(-group, 0)).toBe(true);
  expect(await areAllZombies([group, parent.pid])).toBe(false);
});

test("no byte is lost from programs that start together and end at once", async () => {
  const run = async (index) => {
    const { stdout, stderr, exitCode } = await finish(
      await shell(`echo out${index}; echo err >&2; exit 3`),
      {},
      never(),
    );
    expect([String(stdout), stderr, exitCode]).toEqual([`out${index}\n`, "err\n", 3]);
  };
  await Promise.all(Array.from({ length: 60 }, (_, index) => run(index)));
  const input = Buffer.alloc(2 ** 22, "abc");
  expect((await finish(await shell("cat"), { input }, never())).stdout.equals(input)).toBe(true);
});

test("a program that cannot start is an error, and an abort ends its whole group", async () => {
  await expect(spawn("/no/such", [])).rejects.toThrow("ENOENT");
  await expect(shell("\0")).rejects.toThrow("null bytes");
  const stop = new AbortController();
  let grandchild = 0;
  const onStderr = (text) => {
    grandchild = Number(text);
    stop.abort(new Error("enough"));
  };
  await expect(
    finish(await shell("sleep 100 & echo $! >&2; wait"), { onStderr }, stop.signal),
  ).rejects.toThrow("enough");
  await exitOf(grandchild);
});

test("programs end with the helper, and a new helper takes over", async () => {
  const first = await shell("exec sleep 100");
  const parent = Number(/^PPid:\s+(\d+)/m.exec(readFileSync(`/proc/${first.pid}/status`, "utf8"))[1]);
  expect(readFileSync(`/proc/${parent}/cmdline`, "utf8")).toContain("processes/main.js");
  process.kill(parent, "SIGKILL");
  await expect(finish(first, {}, never())).rejects.toThrow("process that starts programs has ended");
  expect((await finish(await shell("exit 3"), {}, never())).exitCode).toBe(3);
});

test("when memory runs out, the kernel takes a program before the gateway or its helper", async () => {
  const scores = "cat /proc/self/oom_score_adj; read -r _; cat /proc/$PPID/oom_score_adj";
  const { stdout } = await finish(await shell(scores), { input: "\n" }, never());
  expect(String(stdout)).toBe(`1000\n${readFileSync("/proc/self/oom_score_adj", "utf8")}`);
});

test.for([
  [
    "a service under version 2",
    "0::/system.slice/a.service",
    "/ /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw",
    ["", "/system.slice", "/system.slice/a.service"],
  ],
  ["a container under version 2", "0::/", "/ /sys/fs/cgroup ro - cgroup2 cgroup rw", [""]],
  [
    "a container under version 1",
    "4:memory:/docker/a\n0::/",
    "/docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
    ["/memory"],
  ],
])("the limits of %s are looked for in every cgroup that binds it", ([, memberships, mount, folders]) => {
  expect(cgroupFolders("memory", memberships, `30 25 0:26 ${mount}\n`)).toEqual(
    folders.map((folder) => `/sys/fs/cgroup${folder}`),
  );
});

test("a program can hand over a listening socket", async () => {
  const code = `const server = require("node:net").createServer();
    server.listen(0, "127.0.0.1", () => process.send("", server, () => process.exit()));`;
  const server = await new Promise((resolve) => spawn(process.execPath, ["-e", code], resolve));
  onTestFinished(() => server.close());
  server.on("connection", (socket) => socket.end("here"));
  for (let tries = 0; tries < 20; tries++)
    expect(String(await once(connect(server.address().port, "127.0.0.1"), "data"))).toBe("here");
});
