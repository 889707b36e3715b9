// Enforces the NetworkPolicies of the test cluster with nftables. It stands in for a network plugin such as Calico, since
// none is packaged. It knows IPv4, selectors, blocks of addresses and numbered ports.
//
// Like some real ones, it learns of a pod from the API server, so a new pod is unfiltered for a moment. It filters what a
// pod sends to its node, but not what the node sends. A namespace with the label `policies: ignored` is left unfiltered.
import { execFileSync } from "node:child_process";
import { CoreV1Api, KubeConfig, makeInformer, NetworkingV1Api } from "@kubernetes/client-node";

if (!process.env.IS_ISOLATED)
  throw new Error("This changes the packet filter. Run it through .ci/engines/kubernetes.");

const config = new KubeConfig();
config.loadFromFile(process.env.KUBECONFIG);
const [core, networking] = [CoreV1Api, NetworkingV1Api].map((api) => config.makeApiClient(api));

const pods = follow("/api/v1/pods", () => core.listPodForAllNamespaces());
const namespaces = follow("/api/v1/namespaces", () => core.listNamespace());
const policies = follow("/apis/networking.k8s.io/v1/networkpolicies", () =>
  networking.listNetworkPolicyForAllNamespaces(),
);

let applied = "";

function follow(path, list) {
  const informer = makeInformer(config, path, list);
  informer.on("change", () => setImmediate(apply));
  informer.on("delete", () => setImmediate(apply));
  informer.on("error", () => setTimeout(() => informer.start(), 200));
  informer.start();
  return informer;
}

function apply() {
  const table = `table ip policies
    delete table ip policies
    table ip policies {
      chain sending { ${rulesFor("Egress", "saddr", "daddr").join("\n")}
      }
      chain receiving { ${rulesFor("Ingress", "daddr", "saddr").join("\n")}
      }
      chain to_node { type filter hook input priority 0; ct state established,related accept; jump sending; }
      chain to_pod { type filter hook forward priority 0; ct state established,related accept; jump sending; jump receiving; }
    }\n`;
  if (table !== applied) execFileSync("nft", ["--file", "-"], { input: table });
  applied = table;
}

/** A pod that any policy selects may do only what one of them allows. */
function rulesFor(type, own, other) {
  return livePods().flatMap((pod) => {
    const { namespace } = pod.metadata;
    if (namespaces.get(namespace)?.metadata.labels?.policies === "ignored") return [];
    const selecting = policies
      .list(namespace)
      .filter(({ spec }) => spec.policyTypes.includes(type) && selects(spec.podSelector, pod));
    if (selecting.length === 0) return [];
    const isOwn = `ip ${own} ${pod.status.podIP}`;
    const allowed = selecting
      .flatMap(({ spec }) => spec[type.toLowerCase()] ?? [])
      .flatMap((rule) =>
        // The client calls `from` `_from` in a list, and not in a watch.
        peersOf(rule.to ?? rule.from ?? rule._from, namespace, other).flatMap((peer) =>
          portsOf(rule.ports).map((port) => `${isOwn} ${peer} ${port} return`),
        ),
      );
    return [...allowed, `${isOwn} drop`];
  });
}

function peersOf(peers, namespace, side) {
  if (!peers?.length) return [""];
  return peers.flatMap(({ ipBlock, podSelector, namespaceSelector }) => {
    if (ipBlock) {
      const exceptions = (ipBlock.except ?? []).map((block) => `ip ${side} != ${block}`);
      return [[`ip ${side} ${ipBlock.cidr}`, ...exceptions].join(" ")];
    }
    const isInScope = (name) =>
      namespaceSelector ? selects(namespaceSelector, namespaces.get(name)) : name === namespace;
    return livePods()
      .filter((pod) => isInScope(pod.metadata.namespace) && selects(podSelector, pod))
      .map((pod) => `ip ${side} ${pod.status.podIP}`);
  });
}

function portsOf(ports) {
  if (!ports?.length) return [""];
  return ports.map(({ protocol, port, endPort }) => {
    if (typeof port === "string")
      throw new Error(`The port ${port} has a name, which this stand-in cannot look up.`);
    const range = endPort ? `${port}-${endPort}` : (port ?? "0-65535");
    return `${protocol.toLowerCase()} dport ${range}`;
  });
}

function livePods() {
  return pods
    .list()
    .filter(({ spec, status }) => !spec.hostNetwork && status.podIP && /Pending|Running/.test(status.phase));
}

function selects({ matchLabels = {}, matchExpressions = [] } = {}, object = undefined) {
  const labels = object?.metadata.labels ?? {};
  const holds = ({ key, operator, values = [] }) => {
    const isIn = values.includes(labels[key]);
    return { In: isIn, NotIn: !isIn, Exists: key in labels, DoesNotExist: !(key in labels) }[operator];
  };
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(holds)
  );
}
