import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test, vi } from "vitest";
import { createEngine } from "../../src/environments/containers/kubernetes/engine.ts";
import { IMAGES } from "../support/engines/engine.ts";
import {
  create,
  evict,
  kubectl,
  NODE_ADDRESS,
  newNamespace,
  outsideCluster,
  podsIn,
} from "../support/engines/kubernetes.ts";
import { folderWith } from "../support/folder.ts";
import { scratch, until } from "../support/gateway.ts";

/* The engine by itself, with a shell in place of the guest. */

const MB = 2 ** 20;

async function engineWith({ runtime = undefined, ...options } = {}) {
  const engine = await createEngine({ runtime, isolationNeeded: false, ...outsideCluster(options) });
  const owner = randomUUID();
  const left = () => engine.list("owner", owner);
  onTestFinished(async () => void (await Promise.all((await left()).map((pod) => pod.remove()))));
  const run = async (script, more = {}, hooks = {}) => {
    const name = `test-${randomUUID()}`;
    const spec = { name, image: IMAGES.plain, variables: {}, labels: { owner }, mounts: [], limits: {} };
    const container = await engine.run({ ...spec, command: ["/bin/sh", "-c", script], ...more }, hooks);
    return Object.assign(container, { name });
  };
  const expectNoneLeft = () => until(async () => expect(await left()).toEqual([]));
  return { engine, run, left, expectNoneLeft };
}

async function listening(server, host = "127.0.0.1") {
  await once(server.listen(0, host), "listening");
  onTestFinished(() => void server.close());
  return server.address().port;
}

function useKubeconfig(edit) {
  const file = join(scratch(), "kubeconfig");
  writeFileSync(file, edit(readFileSync(process.env.KUBECONFIG, "utf8")));
  vi.stubEnv("KUBECONFIG", file);
  return { [Symbol.dispose]: () => void vi.unstubAllEnvs() };
}

test("a pod has only its mounts, no token and no capability, and its words arrive unchanged", async () => {
  const { run } = await engineWith();
  const root = folderWith({ "own/.keep": "", "shown/a": "a", "other/b": "b" });
  const mounts = [
    { source: `${root}/own`, target: `${root}/own`, isReadOnly: false },
    { source: `${root}/shown/a`, target: "/etc/shown", isReadOnly: true },
  ];
  const script = `exec > ${root}/own/report; echo "$A" '$(B) $$'; ls ${root}; cat /etc/shown; echo
    for file in /etc/shown /file /dev/shm/file; do touch $file 2>&- && echo wrote $file; done
    ls /var/run/secrets 2>&-; grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/1/status | tr -d '\t'
    df --block-size 1M --output=size /dev/shm | tail -1 | tr -d ' '; echo last words >&2; exit 3`;
  const pod = await run(script, { mounts, variables: { B: "b", A: "$(B)" }, limits: { memory: 64 * MB } });
  expect(await pod.ended).toEqual({
    exitCode: 3,
    output: "last words\n",
    reason: "its pod ended with code 3",
  });
  expect(readFileSync(`${root}/own/report`, "utf8")).toBe(
    "$(B) $(B) $$\nown\na\nwrote /dev/shm/file\nCapBnd:0000000000000000\nNoNewPrivs:1\nSeccomp:2\n64\n",
  );

  const missing = { source: `${root}/missing`, target: "/missing", isReadOnly: false };
  await expect(run(":", { mounts: [missing] })).rejects.toThrow(missing.source);
  expect(existsSync(missing.source)).toBe(false);
});

test("a pod says how it ended, and is removed only once its processes are gone", async () => {
  const { run, expectNoneLeft } = await engineWith();
  const folder = scratch();
  const mounts = [{ source: folder, target: folder, isReadOnly: false }];
  const patient = "trap exit TERM; sleep 100 & wait";
  // containerd watches for a kill only once the container has started, and may hear of it after its exit.
  const greedy = `until [ -e ${folder}/go ]; do sleep 0.1; done; tail /dev/zero; sleep 2; exit 137`;
  const [hog, evicted, deleted, stubborn] = await Promise.all([
    run(greedy, { mounts, limits: { memory: 32 * MB } }),
    run(patient),
    run(patient),
    run(`exec flock ${folder}/lock sleep 100`, { mounts }),
  ]);
  writeFileSync(`${folder}/go`, "");
  const isLocked = async () =>
    (await execa("flock", ["-n", `${folder}/lock`, "true"], { reject: false })).failed;
  await until(async () => expect(await isLocked()).toBe(true));
  await Promise.all([evict("default", evicted.name), kubectl("delete", "pod", "--wait=false", deleted.name)]);
  await stubborn.remove();
  expect(await isLocked()).toBe(false);
  expect(await hog.ended).toMatchObject({ isOutOfMemory: true, reason: "its pod ran out of memory" });
  expect((await evicted.ended).reason).toMatch(/^its pod was evicted: Eviction API/);
  expect((await deleted.ended).reason).toBe("its pod was deleted");
  await Promise.all([hog, evicted, deleted, stubborn].map((pod) => pod.remove()));
  await expectNoneLeft();
});

test("a pull shows as progress, and an image that cannot be used is named", async () => {
  const { run, expectNoneLeft } = await engineWith();
  const progress = [];
  const isPulling = () => until(() => expect(progress.join()).toMatch(/Pulling image .*team\/absent:1/));
  const registry = createHttpServer((_, response) =>
    isPulling().finally(() => response.writeHead(404).end()),
  );
  const image = `localhost:${await listening(registry)}/team/absent:1`;
  await Promise.all([
    expect(run(":", { image }, { onProgress: (text) => progress.push(text) })).rejects.toThrow(
      /The image \S+absent:1 cannot be pulled \(.*not found.*imagePullSecrets/,
    ),
    expect(run(":", { image: IMAGES.noShell })).rejects.toThrow(
      /no-shell:1 cannot start: .*\/bin\/sh: no such file/,
    ),
  ]);
  await isPulling();
  await expectNoneLeft();
});

test("a pod waits for a node, and gives the scheduler's reason if none comes", async () => {
  const pool = `pool-${randomUUID()}`;
  const { run, left } = await engineWith({ spec: { nodeSelector: { [pool]: "yes" } } });
  const limit = new AbortController();
  const hooks = { signal: limit.signal, onProgress: () => limit.abort(new Error("Time is up.")) };
  await expect(run(":", {}, hooks)).rejects.toThrow(
    /^Time is up\. .*Waiting for a node: 0\/1 nodes are available.*didn't match Pod's node affinity\/selector\.$/,
  );
  expect(await left()).toEqual([]);

  const addNode = () => void kubectl("label", "--overwrite", "node/testnode", `${pool}=yes`);
  expect(await (await run(":", {}, { onProgress: addNode })).ended).toMatchObject({ exitCode: 0 });
});

test("a pod that Kubernetes refuses gets its reason and a fix", async () => {
  const [full, strict] = await Promise.all([
    newNamespace(),
    newNamespace({ "pod-security.kubernetes.io/enforce": "restricted" }),
  ]);
  await create(full, {
    apiVersion: "v1",
    kind: "ResourceQuota",
    metadata: { name: "few" },
    spec: { hard: { pods: 0 } },
  });
  const start = async (options) => (await engineWith(options)).run(":");
  // A quota holds only once its controller has seen it.
  const probe = () => kubectl("run", "probe", "--namespace", full, "--image", "none", "--dry-run=server");
  await until(() => expect(probe()).rejects.toThrow("exceeded quota"));
  await expect(start({ namespace: full })).rejects.toThrow(/exceeded quota: few.*raise the namespace's/);
  await expect(start({ namespace: strict })).rejects.toThrow(/violates PodSecurity.*not root/);
  await expect(start({ namespace: "absent" })).rejects.toThrow(/"absent" not found.*kubernetes.namespace/);
  await expect(start({ runtime: "gvisor" })).rejects.toThrow(
    /RuntimeClass "gvisor" not found.*containers.runtime/,
  );
  await expect(start({ spec: { tolerations: [{ kye: "a" }] } })).rejects.toThrow(
    /unknown field.*kye.*podTemplate/,
  );
  expect([...(await podsIn(full)), ...(await podsIn(strict))]).toEqual([]);
});

test("an account that could not remove its pods, or is not known, is refused at the start", async () => {
  const namespace = await newNamespace();
  const inNamespace = (line) => kubectl("--namespace", namespace, ...line.split(" "));
  await inNamespace("create role some --resource pods --verb create,list");
  await inNamespace(`create rolebinding some --role some --serviceaccount ${namespace}:default`);
  await until(() => inNamespace(`auth can-i list pods --as system:serviceaccount:${namespace}:default`));
  const startWith = async (token) => {
    using _ = useKubeconfig((text) => text.replace(/token: "\w+"/, `token: "${token}"`));
    return await createEngine({ isolationNeeded: false, ...outsideCluster({ namespace }) });
  };
  await expect(startWith(await inNamespace("create token default"))).rejects.toThrow(
    /may not watch or delete pods.*rbac\.yaml/,
  );
  await expect(startWith("stale")).rejects.toThrow("does not accept the gateway's credentials");
});

test("what happens while the API server is away is not missed", async () => {
  const sockets = new Set();
  let [isAway, turnedAway] = [false, 0];
  const relay = createServer((socket) => {
    if (isAway) {
      turnedAway++;
      return socket.destroy();
    }
    const upstream = connect(6443, NODE_ADDRESS);
    for (const end of [socket, upstream]) sockets.add(end.on("error", () => {}));
    socket.pipe(upstream).pipe(socket);
  });
  const port = await listening(relay, NODE_ADDRESS);
  const { run, expectNoneLeft } = await (async () => {
    using _ = useKubeconfig((text) => text.replace(":6443", `:${port}`));
    return await engineWith();
  })();
  const [kept, deleted] = await Promise.all([1, 2].map(() => run("trap exit TERM; sleep 100 & wait")));

  isAway = true;
  for (const socket of sockets) socket.destroy();
  await kubectl("delete", "pod", deleted.name);
  const [removed, started] = [kept.remove(), run(":")];
  const before = turnedAway;
  await until(() => expect(turnedAway).toBeGreaterThan(before + 3));
  isAway = false;

  expect((await deleted.ended).reason).toBe("its pod was deleted");
  await Promise.all([removed, (await started).remove()]);
  await expectNoneLeft();
});
