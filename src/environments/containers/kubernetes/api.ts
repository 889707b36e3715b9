import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import {
  ApiException,
  AuthorizationV1Api,
  type ConfigurationOptions,
  CoreV1Api,
  type CoreV1Event,
  KubeConfig,
  type KubernetesListObject,
  type KubernetesObject,
  Observable,
  type V1Pod,
  Watch,
} from "@kubernetes/client-node";
import { backOff } from "../../../../client/waiting.ts";
import { attempt } from "../../../async/slices.ts";
import { Deferred, endsWithin, ignore, onAbort } from "../../../async/waiting.ts";
import { messageOf } from "../../../rpc/errors.ts";

/** Where a pod finds its account's token and its namespace. */
export const ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount";

const POD_VERBS = ["create", "list", "watch", "delete"];
/** The API server gives an admission webhook up to 30 s. */
const REQUEST_TIME = 35_000;
/** How long a request is repeated while the API server is away. */
const PATIENCE = 10_000;
/** A watch is renewed this often, since a server that has vanished closes no connection. */
const WATCH_TIME = 60_000;
const LONGEST_BACK_OFF = 4;

/** The API server has answered no. */
export class Refused extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** The calls that the engine makes, in one namespace. */
export class Api {
  readonly namespace: string;
  private readonly config = loadConfig();
  private readonly core = this.config.makeApiClient(CoreV1Api);

  constructor(namespace?: string) {
    const context = this.config.getContextObject(this.config.getCurrentContext());
    this.namespace = namespace ?? context?.namespace ?? "default";
  }

  /** Asks ahead, because an account that may create pods but not delete them would leave them behind. */
  async checkAccess(): Promise<void> {
    const { namespace } = this;
    const reviews = this.config.makeApiClient(AuthorizationV1Api);
    const answers = await Promise.all(
      POD_VERBS.map((verb) => {
        const body = { spec: { resourceAttributes: { namespace, resource: "pods", verb } } };
        return this.request(() => reviews.createSelfSubjectAccessReview({ body }, options()));
      }),
    );
    const missing = POD_VERBS.filter((_, index) => !answers[index]?.status?.allowed);
    if (missing.length === 0) return;
    throw new Error(
      `The gateway's account may not ${missing.join(" or ")} pods in the namespace ${namespace}. ` +
        "Give it the Role in deploy/kubernetes/rbac.yaml there.",
    );
  }

  async createPod(body: V1Pod): Promise<void> {
    const call = { namespace: this.namespace, body, fieldValidation: "Strict" };
    let tries = 0;
    await this.request(async () => {
      tries++;
      // The client would drop a misspelt key of podTemplate in silence, so the body is sent as it is.
      await this.core.createNamespacedPod(call, options(JSON.stringify(body))).catch((error) => {
        const wasAnswerLost = tries > 1 && statusOf(error)?.reason === "AlreadyExists";
        if (!wasAnswerLost) throw error;
      });
    });
  }

  async deletePod(name: string): Promise<void> {
    // With no grace at all, the pod would vanish from the API while its processes still ran.
    const call = { namespace: this.namespace, name, gracePeriodSeconds: 1 };
    await this.request(() => this.core.deleteNamespacedPod(call, options())).catch((error) => {
      if (!(error instanceof Refused && error.status === 404)) throw error;
    });
  }

  async listPods(query: {
    namespace?: string;
    labelSelector?: string;
    fieldSelector?: string;
  }): Promise<V1Pod[]> {
    const call = { namespace: this.namespace, ...query };
    return (await this.request(() => this.core.listNamespacedPod(call, options()))).items;
  }

  /** Gives each state of the pod, and `undefined` once there is no such pod. */
  followPod(name: string, onChange: (pod: V1Pod | undefined) => void, signal: AbortSignal): void {
    const fieldSelector = `metadata.name=${name}`;
    const list = async () => {
      const pods = await this.core.listNamespacedPod({ namespace: this.namespace, fieldSelector }, options());
      if (!signal.aborted) onChange(pods.items[0]);
      return pods;
    };
    this.follow("pods", fieldSelector, list, signal, (pod, isDeleted) => {
      onChange(pod);
      if (isDeleted) onChange(undefined);
    });
  }

  /** Only its events say that a pod's image is being pulled, or that a volume will not mount. */
  followEvents(pod: string, onEvent: (event: CoreV1Event) => void, signal: AbortSignal): void {
    const fieldSelector = `involvedObject.kind=Pod,involvedObject.name=${pod}`;
    const list = async () => {
      const events = await this.core.listNamespacedEvent(
        { namespace: this.namespace, fieldSelector },
        options(),
      );
      if (!signal.aborted) events.items.forEach(onEvent);
      return events;
    };
    this.follow("events", fieldSelector, list, signal, onEvent);
  }

  /** Lists and then watches, again and again, so what happened while the API server was away is not missed. */
  private async follow<T extends KubernetesObject>(
    resource: string,
    fieldSelector: string,
    list: () => Promise<KubernetesListObject<T>>,
    signal: AbortSignal,
    onChange: (object: T, isDeleted: boolean) => void,
  ): Promise<void> {
    const path = `/api/v1/namespaces/${this.namespace}/${resource}`;
    const onEvent = (type: string, object: T) => {
      if (type !== "ERROR" && !signal.aborted) onChange(object, type === "DELETED");
    };
    for (let failures = 0; !signal.aborted; failures++) {
      const listed = await list().catch(ignore);
      if (listed && !signal.aborted) {
        const ended = new Deferred<unknown>();
        using _ = onAbort(signal, ended.resolve);
        const query = { fieldSelector, resourceVersion: listed.metadata?.resourceVersion };
        const watch = new Watch(this.config).watch(path, query, onEvent, ended.resolve).catch(ended.resolve);
        if (!(await endsWithin(ended.promise, WATCH_TIME))) failures = 0;
        watch.then((request) => request?.abort());
      }
      await backOff(Math.min(failures, LONGEST_BACK_OFF), signal);
    }
  }

  private async request<T>(send: () => Promise<T>): Promise<T> {
    const deadline = performance.now() + PATIENCE;
    for (let failures = 0; ; failures++) {
      try {
        return await send();
      } catch (error) {
        if (isPassing(error) && performance.now() < deadline)
          await backOff(Math.min(failures, LONGEST_BACK_OFF));
        else throw this.explain(error);
      }
    }
  }

  private explain(error: unknown): Error {
    const server = `Kubernetes' API server at ${this.config.getCurrentCluster()?.server}`;
    if (!(error instanceof ApiException)) {
      const cause = messageOf(error).replace(/^request to \S+ failed, reason: /, "");
      return new Error(
        `${server} cannot be reached (${cause}). Check that it is up, and that this is the right cluster.`,
      );
    }
    if (error.code === 401)
      return new Error(`${server} does not accept the gateway's credentials. Renew them.`);
    return new Refused(
      statusOf(error)?.message ?? `${server} answered with status ${error.code}`,
      error.code,
    );
  }
}

function loadConfig(): KubeConfig {
  const config = new KubeConfig();
  const isInPod = existsSync(join(ACCOUNT_FOLDER, "token"));
  if (!process.env.KUBECONFIG && !isInPod && !existsSync(join(homedir(), ".kube/config"))) {
    throw new Error(
      "No cluster was found. Set KUBECONFIG, or run the gateway in a pod that has its account's token.",
    );
  }
  try {
    // In a pod, HOME is on a volume, where a lone user's agent could leave a kubeconfig that runs a command.
    if (isInPod && !process.env.KUBECONFIG) config.loadFromCluster();
    else config.loadFromDefault();
  } catch (error) {
    // The later lines of a YAML error quote the file, which holds credentials.
    throw new Error(`The kubeconfig cannot be read (${messageOf(error).split("\n")[0]}). Check KUBECONFIG.`);
  }
  if (config.getCurrentCluster()) return config;
  throw new Error('The kubeconfig has no current cluster. Choose one with "kubectl config use-context".');
}

function options(body?: string): ConfigurationOptions {
  const middleware: ConfigurationOptions["middleware"] = [
    {
      pre(request) {
        request.setSignal(AbortSignal.timeout(REQUEST_TIME));
        if (body) request.setBody(body);
        return new Observable(Promise.resolve(request));
      },
      post: (response) => new Observable(Promise.resolve(response)),
    },
  ];
  return { middleware };
}

/** Whether the same request may work in a moment. A conflict comes of two pods that draw on one quota at once. */
function isPassing(error: unknown): boolean {
  if (!(error instanceof ApiException)) return !/CERT/.test(String((error as { code?: string }).code));
  return error.code >= 500 || error.code === 429 || statusOf(error)?.reason === "Conflict";
}

function statusOf(error: unknown): { reason?: string; message?: string } | undefined {
  if (!(error instanceof ApiException)) return undefined;
  return typeof error.body === "string" ? attempt(() => JSON.parse(error.body)) : error.body;
}
