import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { buffer, text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { BACKENDS, chooseBackend } from "../../src/environments/backends.ts";
import { finish, onHost, outputOf } from "../../src/environments/run.ts";
import { folderWith } from "../support/folder.ts";
import { until } from "../support/gateway.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { freePort } from "../support/system-programs.ts";

/* What `Environment` promises. A backend that is added to `BACKENDS` is held to all of it. */

const MB = 2 ** 20;
const EGRESS_PORT = 24681;
const shell = (script) => ["/bin/sh", "-c", script];
const node = (code) => [process.execPath, "-e", code];
const firstLine = async ({ stdout }) => (await once(createInterface(stdout), "line"))[0];

/** Leaves its parent, its session and its pipes, and ignores SIGTERM. It holds a lock while it lives. */
const DAEMON = `(setsid sh -c 'trap "" TERM; exec 9> lock; flock 9; echo > started; sleep 100' < /dev/null > /dev/null 2>&1 &)`;

/** Sends back what it is sent, and says when it listens. */
const echoOn = (port) =>
  node(`net.createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket))
    .listen(${port}, "127.0.0.1", () => console.log("listening"))`);

function opener(name, network) {
  return async ({ files = {}, ...more } = {}, onEgress) => {
    const { backend } = await chooseBackend(name, network);
    const root = folderWith({
      "own/.keep": "",
      "temp/.keep": "",
      "shown/a": "a",
      "shown/hidden/b": "b",
      "other/c": "c",
    });
    const [own, temp, shown] = ["own", "temp", "shown"].map((folder) => join(root, folder));
    const command = { program: process.execPath, cwd: own, files: [], searchPath: "" };
    const view = { own: [own, temp], write: [], read: [shown], hide: [`${shown}/hidden`], command, temp };
    const spec = {
      files: { ...view, ...files },
      cwd: own,
      variables: { PATH: "/usr/bin:/bin" },
      owner: root,
      ...more,
    };
    // Only plain data survives this.
    const environment = await backend.open(JSON.parse(JSON.stringify(spec)), onEgress);
    onTestFinished(() => environment.kill());
    const run = async (words, plumbing = {}) => {
      const finished = await finish(await environment.start(words), plumbing);
      return { ...finished, stdout: String(finished.stdout) };
    };
    return { backend, spec, environment, run, root, own };
  };
}

function runsPrograms(open) {
  test("a program has the spec's folder and variables, its stdio and its exit code", async () => {
    const { environment, own } = await open({ variables: { A: "spec", B: "spec" } });
    const script = 'read -r line; echo "$line $A $B $PWD [$HOME]"; echo complaint >&2; exit 3';
    const program = await environment.start(shell(script), { B: "start" });
    const { exitCode, stdout, stderr } = await finish(program, { input: "hello\n" });
    expect([exitCode, String(stdout), stderr]).toEqual([3, `hello spec start ${own} []\n`, "complaint\n"]);
  });

  test("its programs share files, which have the same path outside", async () => {
    const { run, own } = await open();
    await run(shell("echo first > note"));
    expect((await run(["cat", "note"])).stdout).toBe("first\n");
    expect(readFileSync(`${own}/note`, "utf8")).toBe("first\n");
  });

  test("a program cannot raise its limits", async () => {
    const { run } = await open({ limits: { openFiles: 64, cpu: 5000 } });
    expect((await run(shell("ulimit -n 1024 2> /dev/null; ulimit -n; ulimit -t"))).stdout).toBe("64\n5\n");
  });

  test("usage counts what its programs hold, and not what another environment's do", async () => {
    const [{ environment }, neighbour] = [await open(), await open()];
    await neighbour.environment.start(["cat"]);
    const hold = `held = Buffer.alloc(${100 * MB}, 1); file = fs.openSync("file", "w"); fs.writeSync(file, held, 0, ${MB});
      console.log(); process.stdin.resume()`;
    const program = await environment.start(node(hold));
    await firstLine(program);
    const [usage, other] = await Promise.all([environment.usage(), neighbour.environment.usage()]);
    expect(usage.memory).toBeGreaterThan(100 * MB);
    expect(usage.memory).toBeLessThan(160 * MB);
    expect(other.memory).toBeLessThan(10 * MB);
    expect(usage.tasks).toBeGreaterThan(other.tasks);
    expect(await usage.bytesWritten()).toBeGreaterThanOrEqual(MB);
    expect((await usage.openFiles()).map(({ size }) => size)).toContain(MB);
    program.stdin.end();
    await program.exited;
    await until(async () => expect((await environment.usage()).memory).toBe(0));
  });

  test("a command that is left running is a job until it ends, and the program itself is none", async () => {
    const { environment } = await open();
    const job = "until [ -e done ]; do sleep 0.05; done";
    const program = await environment.start(shell(`echo; read -r _; (${job}) & echo; cat`));
    await firstLine(program);
    const hasJob = environment.watchJobs();
    expect(await hasJob()).toBe(false);
    program.stdin.write("\n");
    await until(async () => expect(await hasJob()).toBe(true));
    await finish(await environment.start(["touch", "done"]), {});
    await until(async () => expect(await hasJob()).toBe(false));
  });

  test.each(["close", "kill"])(
    "%s ends all that it started, a daemon too, and nothing of a neighbour's",
    async (end) => {
      const [{ environment, own }, neighbour] = [await open(), await open()];
      const bystander = await neighbour.environment.start(["cat"]);
      const program = await environment.start(shell(`${DAEMON}; cat`));
      await until(() => expect(existsSync(`${own}/started`)).toBe(true));
      const isLocked = () => spawnSync("flock", ["--nonblock", `${own}/lock`, "true"]).status !== 0;
      expect(isLocked()).toBe(true);
      await environment[end]();
      await program.exited;
      await until(() => expect(isLocked()).toBe(false));
      expect(String((await finish(bystander, { input: "alive" })).stdout)).toBe("alive");
    },
  );

  test("stopping one program leaves the others", async () => {
    const { environment } = await open();
    const [first, second] = [await environment.start(["cat"]), await environment.start(["cat"])];
    await first.stop();
    expect((await first.exited).code).not.toBe(0);
    expect((await finish(second, {})).exitCode).toBe(0);
  });
}

function reachesPorts(open, more) {
  test("connect reaches a program's port, with flow control and half-close, and fails where nothing listens", async () => {
    const { environment } = await open(more, (server) => server.close());
    const [port, unused] = [await freePort(), await freePort()];
    await firstLine(await environment.start(echoOn(port)));
    await expect(environment.connect(unused)).rejects.toThrow();
    const sent = Buffer.alloc(8 * MB, "abc");
    const [large, small] = await Promise.all([environment.connect(port), environment.connect(port)]);
    large.end(sent);
    // Nobody reads the large one yet, which must not hold up the small one.
    expect(await text(small.end("hello"))).toBe("hello");
    expect((await buffer(large)).equals(sent)).toBe(true);
    await environment.close();
    await expect(environment.connect(port)).rejects.toThrow();
  });
}

describe.runIf(process.platform === "linux")("with the sandbox off", () => {
  runsPrograms(opener("off"));
  reachesPorts(opener("off"));
});

for (const name of Object.keys(BACKENDS)) {
  describeUnder(name, () => {
    const open = opener(name);
    runsPrograms(open);
    reachesPorts(open);

    const ATTEMPTS = `for file in ../shown/a ../shown/hidden/b ../other/c .keep; do
      cat $file > /dev/null 2>&1 && echo read $file; (echo >> $file) 2> /dev/null && echo wrote $file; done`;

    test("a program sees only the spec's files, also when another program starts it", async () => {
      const { run, backend, spec } = await open();
      const allowed = "read ../shown/a\nread .keep\nwrote .keep\n";
      expect((await run(shell(ATTEMPTS))).stdout).toBe(allowed);
      expect(await outputOf(onHost(backend.commandLine(spec, shell(ATTEMPTS)), spec))).toBe(allowed);
    });

    test("a read-only environment writes nothing", async () => {
      const { run } = await open({ files: { isReadOnly: true } });
      expect((await run(shell(`${ATTEMPTS}; :`))).stdout).toBe("read ../shown/a\nread .keep\n");
    });

    describe("with an isolated network", () => {
      const open = opener(name, "deny");
      reachesPorts(open, { egressPort: EGRESS_PORT, acceptsConnections: true });

      test("the egress port leads to the gateway, and no other port leads out", async () => {
        const outside = await opener("off")();
        const port = await freePort();
        await firstLine(await outside.environment.start(echoOn(port)));
        const { run, environment } = await open({ egressPort: EGRESS_PORT }, (server) => {
          onTestFinished(() => void server.close());
          server.on("connection", (socket) => socket.end("the gateway "));
        });
        const dial = `net.connect(${EGRESS_PORT}, "127.0.0.1").on("end", () =>
          net.connect(${port}, "127.0.0.1", () => process.exit()).on("error", ({ code }) => console.log(code))).pipe(process.stdout)`;
        expect((await run(node(dial))).stdout).toBe("the gateway ECONNREFUSED\n");
        await expect(environment.connect(port)).rejects.toThrow("accepts no connections");
        await expect(environment.start(["true"])).rejects.toThrow("its one program");
      });

      test.each(["close", "kill"])("after %s, a first connect fails and does not hang", async (end) => {
        const { environment } = await open({ egressPort: EGRESS_PORT, acceptsConnections: true }, (server) =>
          server.close(),
        );
        await firstLine(await environment.start(echoOn(8080)));
        await environment[end]();
        await expect(environment.connect(8080)).rejects.toThrow("has closed");
      });
    });
  });
}
