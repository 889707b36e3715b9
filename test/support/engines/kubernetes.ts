import { randomBytes } from "node:crypto";
import { execa } from "execa";

export const NODE_ADDRESS = "10.88.0.1";

/** Where pods reach this process and its gateways. One address has ports for ten gateways, so each worker has its own. */
export const GATEWAY_ADDRESS = `10.87.0.${process.env.VITEST_POOL_ID ?? 100}`;

/** For a gateway on the test cluster's node, which sees the same files as the kubelet. `spec` goes into `podTemplate`. */
export function outsideCluster({ namespace = "default", spec = {}, container = {} } = {}) {
  const resources = { requests: { cpu: "10m", memory: "16Mi" } };
  const podTemplate = {
    spec: {
      volumes: [{ name: "node", hostPath: { path: "/" } }],
      containers: [{ volumeMounts: [{ name: "node", mountPath: "/" }], resources, ...container }],
      ...spec,
    },
  };
  return { nodeUrl: `http://${GATEWAY_ADDRESS}`, kubernetes: { namespace, podTemplate } };
}

export async function kubectl(...args: string[]) {
  return (await execa("kubectl", args, { stdin: "ignore" })).stdout;
}

export async function create(namespace: string, ...items: object[]) {
  const input = JSON.stringify({ apiVersion: "v1", kind: "List", items });
  await execa("kubectl", ["create", "--namespace", namespace, "--filename", "-"], { input });
}

export async function podsIn(namespace: string, ...options: string[]) {
  return JSON.parse(await kubectl("get", "pods", "--namespace", namespace, "--output", "json", ...options))
    .items;
}

/** A new namespace with the same NetworkPolicy as `default`. It lasts as long as the cluster. */
export async function newNamespace(labels = {}) {
  const name = `test-${randomBytes(4).toString("hex")}`;
  const { kind, apiVersion, spec } = JSON.parse(
    await kubectl("get", "networkpolicy", "acp-gateway-agents", "--output", "json"),
  );
  await create(
    name,
    { apiVersion: "v1", kind: "Namespace", metadata: { name, labels } },
    { apiVersion, kind, metadata: { name: "agents" }, spec },
  );
  await kubectl("wait", "--namespace", name, "--for", "create", "serviceaccount/default");
  return name;
}

/** As `kubectl drain` does it. */
export async function evict(namespace: string, name: string) {
  const input = JSON.stringify({ apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace } });
  const path = `/api/v1/namespaces/${namespace}/pods/${name}/eviction`;
  await execa("kubectl", ["create", "--raw", path, "--filename", "-"], { input });
}
