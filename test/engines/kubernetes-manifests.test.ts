import { once } from "node:events";
import { chownSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import YAML from "yaml";
import { connect as connectClient } from "../support/clients/client.ts";
import { IMAGES } from "../support/engines/engine.ts";
import { kubectl, NODE_ADDRESS, podsIn } from "../support/engines/kubernetes.ts";
import { expectTeamToWork, TEAM_IMAGE, teamProject } from "../support/engines/team-project.ts";
import { scratch, until } from "../support/gateway.ts";
import { startPostgres } from "../support/servers/postgres.ts";

const MANIFESTS = fileURLToPath(new URL("../../deploy/kubernetes", import.meta.url));
const NAMESPACE = "acp-gateway";
const TOKENS = ["token-of-ops", "token-of-bob"];

const inNamespace = (...args) => kubectl("--namespace", NAMESPACE, ...args);
const podsOf = (name) => podsIn(NAMESPACE, "--selector", `app.kubernetes.io/name=${name}`);

test("a team works through the manifests, on two replicas and in a restricted namespace", async () => {
  const project = await teamProject(NODE_ADDRESS);
  await deploy(project.config);
  const gateways = await podsOf("acp-gateway");
  const urls = gateways.map(({ status }) => `http://${status.podIP}:2468`);
  const inGateway = (...words) => inNamespace("exec", gateways[0].metadata.name, "--", ...words);
  expect(await inGateway("sh", "-c", "command -v python3 || command -v pg_ctl || echo neither")).toBe(
    "neither",
  );

  const service = await inNamespace(
    "get",
    "service",
    "acp-gateway",
    "--output",
    "jsonpath={.spec.clusterIP}",
  );
  const [, neighbour] = await expectTeamToWork(project, { urls, tokens: TOKENS });

  // A server that listens on its pod's address is out of another's reach too, and so is the gateway's API.
  const serve = "setsid python3 -m http.server 8001 </dev/null >/dev/null 2>&1 &";
  const agents = (await podsOf("acp-gateway-agent")).filter(
    ({ spec }) => spec.containers[0].image === IMAGES.project,
  );
  const ownedBy = ({ metadata }) =>
    agents.find((pod) => pod.metadata.ownerReferences[0].uid === metadata.uid);
  const [first, second] = gateways.map(ownedBy);
  await inNamespace("exec", first.metadata.name, "--", "sh", "-c", serve);
  const server = `http://${first.status.podIP}:8001`;
  await until(() => fetch(server));
  const targets = [server, `${urls[0]}/v2/health`, `http://${service}:2468/v2/health`].join(" ");
  const visit = `curl --silent --parallel --max-time 1 --write-out '%{exitcode},' ${targets} || true`;
  expect(await inNamespace("exec", second.metadata.name, "--", "sh", "-c", visit)).toBe("28,28,28,");

  // A replica that leaves takes its pods along, and the other goes on with its session.
  await inNamespace("delete", "pod", gateways[1].metadata.name);
  await until(async () => {
    const owners = (await podsOf("acp-gateway-agent")).map(({ metadata }) => metadata.ownerReferences[0].uid);
    expect(owners).not.toContain(gateways[1].metadata.uid);
  });
  const client = await connectClient(
    { url: `http://${service}:2468` },
    { token: TOKENS[1], agent: "claude" },
  );
  await client.load(neighbour.id);
  project.model.answer({ text: ["Still here."] });
  expect((await client.prompt(neighbour.id, "Go on.")).text).toContain("Still here.");
  expect(project.model.requests.at(-1)).toContain("The database says 5");
}, 300_000);

/** Applies an overlay with what every cluster has of its own: images, storage, secrets, sizes, users and repositories. */
async function deploy({ agents, repositories }) {
  const folder = scratch();
  const config = { ...YAML.parse(readFileSync(`${MANIFESTS}/config.yaml`, "utf8")), agents, repositories };
  config.containers.image = IMAGES.plain;
  config.auth.tokens.push({ name: "bob", token: TOKENS[1] });
  const secrets = [
    `DATABASE_URL=${await database()}`,
    `OPS_TOKEN=${TOKENS[0]}`,
    "METRICS_TOKEN=token-of-metrics",
  ];
  const smaller = {
    op: "replace",
    path: "/spec/template/spec/containers/0/resources/requests/cpu",
    value: "100m",
  };
  const [newName, newTag] = TEAM_IMAGE.split(":");
  const files = {
    "gateway.yaml": config,
    "data.yaml": volumeAt(folder, "data"),
    "workspace.yaml": volumeAt(folder, "workspace"),
    "kustomization.yaml": {
      namespace: NAMESPACE,
      resources: [relative(folder, MANIFESTS), "data.yaml", "workspace.yaml"],
      images: [{ name: "registry.example.com/acp-gateway", newName, newTag }],
      configMapGenerator: [{ name: "acp-gateway", behavior: "replace", files: ["gateway.yaml"] }],
      secretGenerator: [{ name: "acp-gateway", literals: secrets }],
      patches: [{ target: { kind: "Deployment" }, patch: JSON.stringify([smaller]) }],
    },
  };
  for (const [name, content] of Object.entries(files))
    writeFileSync(join(folder, name), YAML.stringify(content));

  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") {
      console.error(await inNamespace("get", "events"));
      console.error(
        await inNamespace("logs", "--selector", "app.kubernetes.io/name=acp-gateway", "--tail", "40"),
      );
    }
    await inNamespace("delete", "deployment", "acp-gateway");
    await inNamespace("delete", "pods", "--all", "--now");
  });
  await kubectl("apply", "--validate=strict", "--warnings-as-errors", "--kustomize", folder);
  await inNamespace(
    "wait",
    "deployment/acp-gateway",
    "--for=jsonpath={.status.readyReplicas}=2",
    "--timeout=150s",
  );
}

function volumeAt(folder, name) {
  const path = join(folder, name);
  mkdirSync(path);
  chownSync(path, 1000, 1000);
  const claimRef = { namespace: NAMESPACE, name: `acp-gateway-${name}` };
  const spec = { capacity: { storage: "1Ti" }, accessModes: ["ReadWriteMany"], hostPath: { path }, claimRef };
  return { apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec };
}

/** PostgreSQL listens on loopback, so pods reach it through a relay. */
async function database() {
  const postgres = await startPostgres();
  onTestFinished(() => postgres.remove());
  const url = new URL(await postgres.createDatabase());
  const port = Number(url.port);
  const relay = createServer({ noDelay: true }, (socket) => {
    const server = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => socket.destroy());
    socket.on("error", () => server.destroy());
    socket.pipe(server).pipe(socket);
  });
  await once(relay.listen(0, NODE_ADDRESS), "listening");
  onTestFinished(() => void relay.close());
  url.host = `${NODE_ADDRESS}:${relay.address().port}`;
  return url.href;
}
