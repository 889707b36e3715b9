import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { buffer, text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { BACKENDS, chooseBackend } from "../../src/environments/backends.ts";
import { finish, onHost, outputOf } from "../../src/environments/run.ts";
import { engineBackend } from "../support/engines/backend.ts";
import { ENGINE } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { until } from "../support/gateway.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { freePort } from "../support/system-programs.ts";

/* What `Environment` promises. Each backend, and each engine in its own tier, is held to all of it. */

const MB = 2 ** 20;
const EGRESS_PORT = 24681;
const shell = (script) => ["/bin/sh", "-c", script];
const node = (code) => [process.execPath, "-e", code];

async function firstLine({ stdout, stderr }) {
  const lines = createInterface(stdout);
  const [line] = await Promise.race([once(lines, "line"), once(lines, "close")]);
  if (line === undefined) throw new Error(`The program ended before its first line: ${await text(stderr)}`);
  return line;
}

/** Leaves its parent, its session and its pipes, and ignores SIGTERM. It holds a lock while it lives. */
const DAEMON = `(setsid sh -c 'trap "" TERM; exec 9> lock; flock 9; echo > started; sleep 100' < /dev/null > /dev/null 2>&1 &)`;

/** Sends back what it is sent, and says when it listens. */
const echoOn = (port) =>
  node(`net.createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket))
    .listen(${port}, "127.0.0.1", () => console.log("listening"))`);

function opener(name, network) {
  return async ({ files = {}, ...more } = {}, hooks = {}) => {
    const backend = name === ENGINE ? await engineBackend() : (await chooseBackend(name, network)).backend;
    const root = folderWith({
      "own/.keep": "",
      "temp/.keep": "",
      "shown/a": "a",
      "shown/hidden/b": "b",
      "other/c": "c",
      "task/.keep": "",
    });
    const [own, temp, shown] = ["own", "temp", "shown"].map((folder) => join(root, folder));
    const command = { program: process.execPath, cwd: own, files: [], searchPath: "" };
    const view = { own: [own, temp], write: [], read: [shown], hide: [`${shown}/hidden`], command, temp };
    const spec = {
      files: { ...view, ...(typeof files === "function" ? files(root) : files) },
      cwd: own,
      variables: { PATH: "/usr/bin:/bin" },
      owner: root,
      ...more,
    };
    // A start that is stuck then fails with the engine's reason, before the test's own time is up.
    const signal = AbortSignal.timeout(45_000);
    // Only plain data survives this.
    const environment = await backend.open(JSON.parse(JSON.stringify(spec)), { signal, ...hooks });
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
    const script = 'read -r line; echo "$line $A $B $PWD [$VITEST]"; echo complaint >&2; exit 3';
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
    // A container that is slow to answer is given its last figures.
    await until(async () => {
      const [usage, other] = await Promise.all([environment.usage(), neighbour.environment.usage()]);
      expect(usage.memory).toBeGreaterThan(100 * MB);
      expect(usage.memory).toBeLessThan(160 * MB);
      expect(other.memory).toBeLessThan(10 * MB);
      expect(usage.tasks).toBeGreaterThan(other.tasks);
      expect(await usage.bytesWritten()).toBeGreaterThanOrEqual(MB);
      expect((await usage.openFiles()).map(({ size }) => size)).toContain(MB);
    });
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
    await until(async () => expect(await hasJob()).toBe(false));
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

  test("what a program leaves running stays for the next", async () => {
    const { run, environment } = await open({ lastsUntil: "closed" });
    const answer = "mkfifo ask; (read -r word < ask; echo $word > said) > /dev/null 2>&1 &";
    await run(shell(answer));
    await run(shell("echo again > ask; until [ -s said ]; do sleep 0.02; done"));
    expect((await run(["cat", "said"])).stdout).toBe("again\n");
    await environment.close();
  });

  test.each(["first program", "closed"])(
    "a terminal has its size, input and status, when it lasts until %s",
    async (lastsUntil) => {
      const { environment, own } = await open({ lastsUntil });
      await environment.start(["cat"]);
      const script = 'stty size; read -r word; stty size; echo "$word $A $PWD"; exit 4';
      const terminal = await environment.startTerminal(
        shell(script),
        { columns: 90, rows: 20 },
        { A: "set" },
      );
      let shown = "";
      terminal.stdout.on("data", (chunk) => (shown += chunk));
      await until(() => expect(shown).toBe("20 90\r\n"));
      terminal.resize({ columns: 100, rows: 30 });
      // The two go on different streams. Only a terminal is sure to start in the process that resizes.
      await environment.startTerminal(["true"], { columns: 80, rows: 24 });
      terminal.stdin.write("typed\r");
      expect((await terminal.exited).code).toBe(4);
      await until(() => expect(shown).toBe(`20 90\r\ntyped\r\n30 100\r\ntyped set ${own}\r\n`));
    },
  );

  test("a terminal loses none of a long input, nor the end of its output to a slow reader", async () => {
    const { environment, own } = await open({ lastsUntil: "closed" });
    const script = "stty raw -echo; touch ready; head -c 300000 | wc -c > count; seq 20000";
    const terminal = await environment.startTerminal(shell(script), { columns: 80, rows: 24 });
    await until(() => expect(existsSync(`${own}/ready`)).toBe(true));
    terminal.stdin.write("x".repeat(300_000));
    await terminal.exited;
    expect(readFileSync(`${own}/count`, "utf8")).toBe("300000\n");
    expect((await text(terminal.stdout)).split("\n")).toHaveLength(20_001);
  });

  test("close gives what a program has left running a moment to tidy up", async () => {
    const { run, environment, own } = await open({ lastsUntil: "closed" });
    const server = `(trap 'echo > tidied; exit' TERM; echo > started; while :; do sleep 0.05; done) > /dev/null 2>&1 &`;
    await run(shell(`${server} until [ -e started ]; do sleep 0.02; done`));
    await environment.close();
    expect(existsSync(`${own}/tidied`)).toBe(true);
  });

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
    const { environment } = await open(more);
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

for (const local of Object.keys(BACKENDS)) {
  describeUnder(local, (name) => {
    const open = opener(name);
    runsPrograms(open);
    reachesPorts(open);

    const ATTEMPTS = `for file in ../shown/a ../shown/hidden/b ../other/c .keep; do
      cat $file > /dev/null 2>&1 && echo read $file; (echo >> $file) 2> /dev/null && echo wrote $file; done`;

    test("a program sees only the spec's files, also when another program starts it", async () => {
      const { run, backend, spec } = await open();
      const allowed = "read ../shown/a\nread .keep\nwrote .keep\n";
      expect((await run(shell(ATTEMPTS))).stdout).toBe(allowed);
      expect(await outputOf(onHost(backend.local.commandLine(spec, shell(ATTEMPTS)), spec))).toBe(allowed);
    });

    test("a granted link leads to its folder, also inside another that is granted", async () => {
      const files = (root) => {
        mkdirSync(`${root}/shown/v2`);
        writeFileSync(`${root}/shown/v2/tool`, "two");
        symlinkSync("shown/v2", `${root}/current`);
        return { read: [`${root}/shown`, `${root}/current`] };
      };
      expect((await (await open({ files })).run(["cat", "../current/tool"])).stdout).toBe("two");
    });

    test("a read-only environment writes nothing", async () => {
      const { run } = await open({ files: { isReadOnly: true } });
      expect((await run(shell(`${ATTEMPTS}; :`))).stdout).toBe("read ../shown/a\nread .keep\n");
    });

    test("a swappable folder is granted, and never what a link in its place leads to", async () => {
      const files = (root) => ({ swappable: `${root}/task` });
      const { run, root, backend, spec } = await open({ files });
      expect((await run(shell("echo > ../task/new && echo wrote"))).stdout).toBe("wrote\n");

      const late = await open({ files });
      for (const folder of [root, late.root]) {
        renameSync(`${folder}/task`, `${folder}/moved`);
        symlinkSync("other", `${folder}/task`);
      }
      await expect(backend.open(spec)).rejects.toThrow("replaced by a link");
      expect((await late.run(shell("cat ../task/c ../other/c"))).stdout).toBe("");
    });

    test("the loader's variables reach the program, and not the sandbox around it", async () => {
      const { run } = await open({ variables: { LD_PRELOAD: "/missing.so" } });
      const { stdout, stderr } = await run(shell("echo $LD_PRELOAD"));
      expect(stdout).toBe("/missing.so\n");
      expect(stderr.match(/cannot be preloaded/g)).toHaveLength(1);
    });

    describe.each(["first program", "closed"])(
      "with an isolated network that lasts until %s",
      (lastsUntil) => {
        const open = opener(name, "deny");
        const isolated = { ports: [EGRESS_PORT, 5432], lastsUntil };
        reachesPorts(open, isolated);

        test("the spec's ports lead to the gateway, a later program shares the loopback, and no other port leads out", async () => {
          const outside = await opener("off")();
          const [port, inner] = [await freePort(), await freePort()];
          await firstLine(await outside.environment.start(echoOn(port)));
          const onConnection = (port, connection) => connection.end(`gateway ${port}`);
          const { run, environment } = await open(isolated, { onConnection });
          await firstLine(await environment.start(echoOn(inner)));
          const dial = (port) =>
            `net.connect(${port}, "127.0.0.1").end("echo").on("error", ({ code }) => console.log(code)).pipe(process.stdout)`;
          const answers = [];
          for (const each of [EGRESS_PORT, 5432, inner, port])
            answers.push((await run(node(dial(each)))).stdout);
          expect(answers).toEqual([`gateway ${EGRESS_PORT}`, "gateway 5432", "echo", "ECONNREFUSED\n"]);
        });

        test("a program that connects at once is answered, although the gateway is busy as it starts", async () => {
          const onConnection = (_port, connection) => connection.end("answer");
          const { run } = await open(isolated, { onConnection });
          const running = run(
            node(`net.connect(5432, "127.0.0.1").setTimeout(20_000, process.exit).pipe(process.stdout)`),
          );
          // Holds this event loop, as a heavy request would.
          spawnSync("sleep", ["0.5"]);
          expect((await running).stdout).toBe("answer");
        });

        test("the gateway can hang up on thousands of connections, and each gets all that it was sent", async () => {
          const onConnection = (_port, connection) => {
            connection.on("error", () => {}).write("x".repeat(1000));
            connection.destroySoon();
          };
          const { run } = await open(isolated, { onConnection });
          const many = `(async () => { let got = 0;
          for (let round = 0; round < 30; round++) await Promise.all(Array.from({ length: 50 }, () => new Promise((done) => {
            const socket = net.connect({ port: 5432, host: "127.0.0.1", allowHalfOpen: true });
            socket.on("data", (data) => got += data.length).on("end", done) })));
          console.log(got); process.exit() })()`;
          expect((await run(node(many))).stdout).toBe("1500000\n");
        });

        test.each(["close", "kill"])("after %s, a first connect fails and does not hang", async (end) => {
          const { environment } = await open(isolated);
          await firstLine(await environment.start(echoOn(8080)));
          await environment[end]();
          await expect(environment.connect(8080)).rejects.toThrow("has closed");
        });
      },
    );
  });
}
