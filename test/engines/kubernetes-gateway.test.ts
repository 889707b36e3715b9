import { readdirSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { check } from "../support/clients/command.ts";
import { evict, kubectl, newNamespace, outsideCluster, podsIn } from "../support/engines/kubernetes.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { TOKENS } from "../support/users.ts";

function configFor(namespace, more = {}) {
  const agents = { scripted: scripted() };
  return { sandbox: "kubernetes", ...outsideCluster({ namespace }), agents, ...more };
}

/** A pod's name is its host's. */
async function podOf(client, sessionId) {
  return (await client.prompt(sessionId, script(["shell", "cat /etc/hostname", "/"]))).text.trim();
}

const namesIn = async (namespace) => (await podsIn(namespace)).map(({ metadata }) => metadata.name);

test("where the NetworkPolicy is not enforced, no gateway and no agent starts, unless the network is open", async () => {
  const namespace = await newNamespace();
  const config = configFor(namespace, { auth: { tokens: TOKENS } });
  const running = await serve(config);
  await kubectl("label", "namespace", namespace, "policies=ignored");

  const refusal = /port that the NetworkPolicy forbids.*network-policy\.yaml.*policy\.network: open/s;
  const startAgent = async (gateway) => (await connect(gateway, { token: "owner" })).newSession();
  await Promise.all([
    expect(serve(config)).rejects.toThrow(refusal),
    expect(startAgent(running)).rejects.toThrow(refusal),
  ]);
  await until(async () => expect(await namesIn(namespace)).toEqual([]));

  const open = await serve({ ...config, policy: { network: "open" } });
  await startAgent(open);
  expect(open.stderr).toMatch(/one user's agent can reach.*NetworkPolicy/);
}, 90_000);

test("a session whose pod is evicted or deleted goes on at its next prompt", async () => {
  const client = await connect(await serve(configFor("default")));
  const sessionId = await client.newSession();
  const first = await podOf(client, sessionId);

  const turn = client.prompt(sessionId, script(["say", "working"], ["hang"]));
  const interrupted = expect(turn).rejects.toThrow("its pod was evicted");
  await until(() => expect(client.text(sessionId)).toContain("working"));
  await evict("default", first);
  await interrupted;
  const second = await podOf(client, sessionId);

  await kubectl("delete", "pod", second);
  expect(new Set([first, second, await podOf(client, sessionId)]).size).toBe(3);
});

test("a killed gateway's pods end, and its next start removes them and no other gateway's", async () => {
  const namespace = await newNamespace();
  const config = configFor(namespace, { policy: { network: "deny" } });
  const [killed, bystander] = await Promise.all(
    [1, 2].map(async () => {
      const gateway = await serve(config);
      const client = await connect(gateway);
      const sessionId = await client.newSession();
      return { gateway, pod: await podOf(client, sessionId), podNow: () => podOf(client, sessionId) };
    }),
  );
  await killed.gateway.stop("SIGKILL");
  await until(async () => {
    const running = await podsIn(namespace, "--field-selector", "status.phase=Running");
    expect(running.map(({ metadata }) => metadata.name)).toEqual([bystander.pod]);
  });
  const [checked] = await Promise.all([check(config), killed.gateway.start()]);
  expect(checked).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/kubernetes.*scripted +works/s),
  });
  await until(async () => expect(await namesIn(namespace)).toEqual([bystander.pod]));
  expect(await bystander.podNow()).toBe(bystander.pod);
}, 90_000);

test("a gateway outside the cluster is told what it lacks", async () => {
  const failureWith = async (more) => {
    const { exitCode, all } = await check(configFor("default", more)).then((it) => ({
      ...it,
      all: it.stdout + it.stderr,
    }));
    expect(exitCode).toBe(1);
    return all;
  };
  expect(await failureWith({ nodeUrl: undefined })).toMatch(/not in a pod.*Set nodeUrl/);
  expect(await failureWith({ kubernetes: {} })).toMatch(/cannot be given dataDir.*podTemplate/);
});

test("after a reload that is refused, the gateway still shows other nodes that it lives", async () => {
  const config = configFor("default");
  const gateway = await serve(config);
  const root = join(gateway.dataDir, "containers");
  const [own] = readdirSync(root).filter((name) => /^[\da-f]{8}$/.test(name));
  expect((await gateway.reload({ ...config, kubernetes: {} })).reason).toMatch(/cannot be given dataDir/);
  utimesSync(join(root, own), 0, 0);
  await until(() => expect(statSync(join(root, own)).mtimeMs).toBeGreaterThan(0), 30_000);
});
