import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { listenForGuests } from "../../src/environments/containers/kubernetes/guests.ts";
import { manifestOf } from "../../src/environments/containers/kubernetes/manifest.ts";
import { endOf } from "../../src/environments/containers/kubernetes/pod-status.ts";
import { readTemplate } from "../../src/environments/containers/kubernetes/template.ts";
import { Volumes } from "../../src/environments/containers/kubernetes/volumes.ts";
import { ADDRESS_VARIABLE } from "../../src/environments/guest/messages.ts";
import { folderWith } from "../support/folder.ts";

/* What needs no cluster. The rest is in test/engines. */

test.each([
  [{ spec: { hostNetwork: true } }, /podTemplate.spec: hostNetwork cannot be set: .*nodeSelector/],
  [{ spec: { securityContext: { fsGroup: 1 } } }, /fsGroup cannot be set: .*supplementalGroups/],
  [{ spec: { securityContext: { seccompProfile: { type: "Unconfined" } } } }, /seccompProfile.type/],
  [{ spec: { containers: [{ securityContext: { privileged: true } }] } }, /securityContext cannot be set/],
  [{ spec: { containers: [{}, {}] } }, /one container/],
  [{ spec: { volumes: [{ name: "a", projected: { sources: [{ serviceAccountToken: {} }] } }] } }, /no token/],
  [{ metadata: { labels: { "app.kubernetes.io/name": "mine" } } }, /NetworkPolicy/],
])("a podTemplate that would undo the isolation is refused: %j", (template, message) => {
  expect(() => readTemplate(template)).toThrow(message);
});

test("a path becomes a part of the innermost volume, if another pod may mount that", async () => {
  const root = folderWith({ "data/a/file": "", "data/keys/key": "", "data2/file": "", "disk/file": "" });
  symlinkSync(`${root}/data/keys`, `${root}/data/link`);
  const claim = { persistentVolumeClaim: { claimName: "data" } };
  const volumeMounts = [
    { name: "data", mountPath: `${root}/data`, subPath: "team" },
    { name: "keys", mountPath: `${root}/data/keys` },
    { name: "disk", mountPath: `${root}/disk`, readOnly: true },
  ];
  const ownPod = {
    metadata: { namespace: "own" },
    spec: {
      nodeName: "first",
      containers: [{ name: "sidecar" }, { name: "gateway", volumeMounts }],
      volumes: [
        { name: "data", ...claim },
        { name: "keys", secret: { secretName: "keys" } },
        { name: "disk", hostPath: { path: "/disk" } },
      ],
    },
  };
  const certificates = { name: "roots", configMap: { name: "roots" } };
  const given = { name: "roots", mountPath: "/etc/roots" };
  const template = readTemplate({
    spec: { volumes: [certificates], containers: [{ volumeMounts: [given] }] },
  });
  const volumes = new Volumes(template, ownPod, "own");
  const paths = ["data/a", "data/keys/key", "data/link/key", "data2/file", "disk"];
  expect(paths.filter((path) => volumes.canMount(`${root}/${path}`))).toEqual(["data/a", "disk"]);
  expect(new Volumes(template, ownPod, "other").canMount(`${root}/data/a`)).toBe(false);

  const mountsFor = (path) =>
    volumes.mountsFor([{ source: `${root}/${path}`, target: "/in", isReadOnly: false }]);
  expect(await mountsFor("data/a")).toEqual({
    volumes: [certificates, { name: "gateway-0", ...claim }],
    volumeMounts: [given, { name: "gateway-0", mountPath: "/in", subPath: "team/a" }],
  });
  expect(await mountsFor("disk")).toMatchObject({ node: "first", volumeMounts: [given, { readOnly: true }] });
});

test("the config's limits win over the template's, and no request exceeds them", () => {
  const resources = { limits: { memory: "2Gi", cpu: 4 }, requests: { memory: "512Mi", cpu: "100m" } };
  const template = readTemplate({ spec: { containers: [{ resources }] } });
  const spec = { command: [], variables: {}, limits: { memory: 1e8 } };
  const pod = manifestOf(spec, { volumes: [], volumeMounts: [] }, { template });
  expect(pod.spec.containers[0].resources).toEqual({
    limits: { memory: "100000000", cpu: "4" },
    requests: { memory: "100000000", cpu: "100m" },
  });
});

test("a pod that its node has evicted gives the node's reason", () => {
  const status = { phase: "Failed", reason: "Evicted", message: "The node was low on resource: memory. " };
  expect(endOf({ status }, false).reason).toBe("its pod was evicted: The node was low on resource: memory");
});

describe.runIf(process.platform === "linux")("the guests' port", () => {
  async function invited() {
    const guest = (await listenForGuests("127.0.0.1", false))();
    const { port, username: token } = new URL(guest.variables[ADDRESS_VARIABLE]);
    const dial = (localAddress = "127.0.0.1") => {
      const socket = connect({ host: "127.0.0.1", port: Number(port), localAddress }).on("error", () => {});
      onTestFinished(() => void socket.destroy());
      return socket.resume();
    };
    const expectTurnedAway = (line) => new Promise((resolve) => dial().on("close", resolve).write(line));
    return { guest, token, dial, expectTurnedAway };
  }

  test("takes a token once, and keeps what follows it", async () => {
    const { guest, token, dial, expectTurnedAway } = await invited();
    await expectTurnedAway(`${"0".repeat(token.length)}\n`);
    dial().end(`${token}\nhello`);
    expect(await text(await guest.connection)).toBe("hello");
    await expectTurnedAway(`${token}\n`);
  });

  test("drops the silent sockets of an address that has many, and not another's", async () => {
    const { guest, token, dial } = await invited();
    const patient = dial();
    await once(patient, "connect");
    const start = performance.now();
    await Promise.race(Array.from({ length: 300 }, () => once(dial("127.0.0.2"), "close")));
    expect(performance.now() - start).toBeLessThan(4000);
    patient.end(`${token}\nhello`);
    expect(await text(await guest.connection)).toBe("hello");
  });
});
