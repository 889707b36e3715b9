import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { createConnection, createServer } from "node:net";
import { join } from "node:path";
import Docker from "dockerode";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { watch } from "../../src/environments/containers/docker/container.ts";
import { allowProgramsFor } from "../../src/environments/host.ts";
import { finish } from "../../src/environments/run.ts";
import { withRepository } from "../support/checkouts.ts";
import { connect, refusal, script } from "../support/clients/client.ts";
import { engineBackend } from "../support/engines/backend.ts";
import { IMAGES } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { freePort } from "../support/system-programs.ts";

const MB = 2 ** 20;
const CONFIG = {
  sandbox: "docker",
  agents: { scripted: scripted({ env: { RESTORE: "resume", STATE_DIR: "{home}" } }) },
};

const docker = async (...args) => (await execa("docker", args, { stdin: "ignore" })).stdout;

async function containersOf({ dataDir }, ...options) {
  const label = `label=acp-gateway/gateway=${readFileSync(join(dataDir, "containers/id"), "utf8")}`;
  return (await docker("ps", "--quiet", "--filter", label, ...options)).split("\n").filter(Boolean);
}

async function opener() {
  const dataDir = scratch();
  const backend = await engineBackend({ dataDir });
  const open = async (more = {}, hooks = {}) => {
    const temp = await backend.makeTemp();
    const files = { own: [temp], write: [], read: [], hide: [], temp };
    const environment = await backend.open({ files, cwd: "/tmp", variables: {}, ...more }, hooks);
    onTestFinished(() => environment.kill());
    const shell = async (line) => finish(await environment.start(["/bin/sh", "-c", line]), {});
    return { environment, shell, output: async (line) => String((await shell(line)).stdout) };
  };
  return { dataDir, open };
}

async function sessionIn(gateway) {
  const client = await connect(gateway);
  const id = await client.newSession();
  return { client, id, shell: async (line) => (await client.prompt(id, script(["shell", line]))).text };
}

test("a container has no network, capability, socket or writable root, and the image's own programs", async () => {
  const { output } = await (await opener()).open({ variables: { PATH: "/first:$PATH" } });
  expect(await output("ls /sys/class/net; grep -E 'CapBnd|NoNewPrivs' /proc/self/status")).toMatch(
    /^lo\nCapBnd:\s0+\nNoNewPrivs:\s1\n$/,
  );
  expect(await output("ls /run/docker.sock; touch /usr/new || echo read-only")).toBe("read-only\n");
  expect(await output("echo $PATH; command -v python3; node -p 6*7")).toMatch(
    /^\/first:\/usr\/local\/sbin:.*:\/.acp-gateway\/\S+\n\/usr\/bin\/python3\n42\n$/,
  );
  // An orphan that nobody reaped would stay as a zombie.
  await output("(sleep 0.1 &); sleep 0.3");
  await until(async () => expect(await output("ps -e -o stat= | grep -c Z")).toBe("0\n"));
});

test("its hard limits end a memory hog alone, and refuse more processes", async () => {
  const { shell, environment } = await (await opener()).open({
    limits: { memory: 128 * MB, processes: 40, cpus: 0.5 },
  });
  const hog = await environment.start(["python3", "-c", "held = b'x' * (400 << 20)"]);
  expect(await hog.exited).toMatchObject({ signal: "SIGKILL", isOutOfMemory: true });
  const { stdout } = await shell("cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  expect(String(stdout)).toBe("50000\n");
  const forks = await shell("for each in $(seq 60); do sleep 20 > /dev/null 2>&1 & done");
  expect(forks.stderr).toMatch(/fork/i);
});

test.each([
  ["has no shell", IMAGES.noShell, /no-shell:1 has no \/bin\/sh/],
  ["has musl", IMAGES.musl, /musl:1 cannot run the gateway's Node.*glibc/],
  ["is on no registry", "localhost:1/missing:1", /missing:1 could not be pulled.*refused.*Check its name/s],
])("an image that %s is named, and leaves nothing", async (_case, image, message) => {
  const { open, dataDir } = await opener();
  await expect(open({ image })).rejects.toThrow(message);
  expect(await containersOf({ dataDir }, "--all")).toEqual([]);
  const [instance] = readdirSync(join(dataDir, "containers")).filter((name) => name !== "id");
  // Only the temp folder, which is its caller's.
  expect(readdirSync(join(dataDir, "containers", instance))).toHaveLength(1);
});

test("a private image is pulled with the saved login, and the client sees the progress", async () => {
  const host = `127.0.0.1:${await freePort()}`;
  const login = { auths: { [host]: { auth: btoa("team:secret-of-the-registry") } } };
  const folder = folderWith({
    "config.json": JSON.stringify(login),
    users: "team:$2b$04$KlSGxzi9wjh5pQD/o6WMyu6TrdSouuGM/Q.Np515mJ/J0VSnJR0si",
    "image/Dockerfile": `FROM ${IMAGES.noShell}\nCOPY noise /\n`,
  });
  const auth = { htpasswd: { realm: "test", path: `${folder}/users` } };
  const storage = { filesystem: { rootdirectory: `${folder}/blobs` } };
  writeFileSync(
    `${folder}/registry.yml`,
    JSON.stringify({ version: 0.1, http: { addr: host }, storage, auth }),
  );
  const registry = spawn("docker-registry", ["serve", `${folder}/registry.yml`], { stdio: "ignore" });
  onTestFinished(() => void registry.kill());
  await until(() => fetch(`http://${host}/v2/`));

  const image = `${host}/team/app:1`;
  writeFileSync(`${folder}/image/noise`, randomBytes(2 * MB));
  await docker("build", "--quiet", "--tag", image, `${folder}/image`);
  await docker("--config", folder, "push", image);
  await docker("rmi", image);

  const startWith = (env) =>
    withRepository({ ...CONFIG, app: { image }, start: (config) => serve(config, { env }) });
  await expect((await startWith({})).open()).rejects.toThrow(/could not be pulled.*docker login/s);
  const { open, client, gateway } = await startWith({ DOCKER_CONFIG: folder });
  // Only an image that has arrived can be found to lack a shell.
  await expect(open()).rejects.toThrow("has no /bin/sh");
  expect(client.inbound.map(({ params }) => params?.text)).toContainEqual(
    expect.stringContaining(`Pulling ${image}`),
  );
  expect(gateway.stderr).not.toContain("secret-of-the-registry");
  await docker("rmi", image);
});

test("a gateway whose engine is down, or lacks its runtime, does not start", async () => {
  const env = { DOCKER_HOST: `unix://${scratch()}/none.sock` };
  await expect(serve(CONFIG, { env })).rejects.toThrow(
    /Docker does not answer at unix:.*Start it, or set DOCKER_HOST/,
  );
  await expect(engineBackend({ runtime: "runsc" })).rejects.toThrow(/no runtime "runsc".*runc/);
});

test("a session whose container is killed in a turn is told, and goes on at its next prompt", async () => {
  const gateway = await serve(CONFIG);
  const { client, id, shell } = await sessionIn(gateway);
  await shell("echo kept > note");
  // More often than a circuit breaker allows.
  for (let round = 0; round < 4; round++) {
    const turn = client.prompt(id, script(["shell", `touch ${round}`], ["hang"])).catch((error) => error);
    await until(() => expect(existsSync(join(gateway.workspace, String(round)))).toBe(true));
    await docker("kill", ...(await containersOf(gateway)));
    expect(await turn).toMatchObject({
      ...refusal("agent_exited"),
      message: expect.stringContaining("its container"),
    });
  }
  expect(await shell("cat note")).toBe("kept\n");
  await gateway.stop();
  expect(await containersOf(gateway, "--all")).toEqual([]);
  expect(readdirSync(join(gateway.dataDir, "containers"))).toEqual(["id"]);
});

/** Other tests share the engine, so one that wants it gone cuts only its own way there. */
function wayToEngine() {
  const [address, sockets] = [`${scratch()}/docker.sock`, new Set()];
  const server = createServer((near) => {
    const far = createConnection(new URL(process.env.DOCKER_HOST).pathname);
    for (const socket of [near, far]) sockets.add(socket.on("error", () => {}));
    near.pipe(far).pipe(near);
    far.once("data", () => server.emit("answer"));
  }).listen(address);
  onTestFinished(() => void server.close());
  return {
    address,
    nextAnswer: () => once(server, "answer"),
    cut() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
    mend: () => server.listen(address),
  };
}

test("a container that outlives a restart of its engine still says how it ended", async () => {
  const way = wayToEngine();
  const id = await docker("run", "--detach", "--network", "none", IMAGES.plain, "sleep", "100");
  const container = watch(new Docker({ socketPath: way.address }).getContainer(id));
  onTestFinished(() => container.remove());
  await way.nextAnswer();
  way.cut();
  way.mend();
  await docker("kill", id);
  expect((await container.ended).reason).toBe("its container ended with status 137");
});

test("while the engine is away a prompt is told so, and afterwards the session goes on and nothing is left", async () => {
  const way = wayToEngine();
  const gateway = await serve(CONFIG, { env: { DOCKER_HOST: `unix://${way.address}` } });
  const { client, id, shell } = await sessionIn(gateway);
  const turn = client.prompt(id, script(["shell", "echo kept > note"], ["hang"])).catch((error) => error);
  await until(() => expect(existsSync(join(gateway.workspace, "note"))).toBe(true));
  const [lost] = await containersOf(gateway);
  way.cut();
  await docker("kill", lost);
  expect((await turn).message).toContain("its container was lost");
  await expect(shell("true")).rejects.toThrow("Docker does not answer");

  way.mend();
  expect(await shell("cat note")).toBe("kept\n");
  await until(async () => expect(await containersOf(gateway, "--all")).not.toContain(lost));
});

test("a killed gateway's containers end or are removed, a frozen one too, and never another gateway's", async () => {
  const [killed, other] = await Promise.all([serve(CONFIG), serve(CONFIG)]);
  const [, frozen, neighbour] = [await sessionIn(killed), await sessionIn(killed), await sessionIn(other)];
  await neighbour.shell("echo before > /tmp/note");
  const freeze = "until [ -e freeze ]; do sleep 0.05; done; pkill -STOP -f ^acp-gateway-guest; touch frozen";
  await frozen.shell(`(${freeze}) > /dev/null 2>&1 &`);
  writeFileSync(join(killed.workspace, "freeze"), "");
  await until(() => expect(existsSync(join(killed.workspace, "frozen"))).toBe(true));
  await killed.stop("SIGKILL");
  await until(async () => expect(await containersOf(killed)).toHaveLength(1));

  // Until its folder has gone untouched for a while, it could be another node's.
  await killed.restart("SIGKILL");
  expect(await containersOf(killed, "--all")).toHaveLength(1);
  const root = join(killed.dataDir, "containers");
  for (const name of readdirSync(root)) utimesSync(join(root, name), 0, 0);
  await killed.restart();
  expect(await containersOf(killed, "--all")).toEqual([]);
  expect(readdirSync(root)).toHaveLength(2);
  expect(await neighbour.shell("cat /tmp/note")).toBe("before\n");
});

test("a container ends by itself when its node's lease does", async () => {
  const { open } = await opener();
  const program = await (await open()).environment.start(["cat"]);
  onTestFinished(() => allowProgramsFor(null));
  allowProgramsFor(200);
  expect((await program.exited).interruption).toContain("lost its lease");
  await expect(open()).rejects.toThrow("lost its lease");
});
