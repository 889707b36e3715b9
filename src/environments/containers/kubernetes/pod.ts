import type { V1Pod } from "@kubernetes/client-node";
import { Deferred, endsWithin, ignore, onAbort } from "../../../async/waiting.ts";
import { messageOf } from "../../../rpc/errors.ts";
import type { Hooks } from "../../environment.ts";
import type { Container, ContainerEnd } from "../engine.ts";
import { type Api, Refused } from "./api.ts";
import type { Invitation } from "./guests.ts";
import { endOf, failureOf, hasEnded, isRunning, progressOf, schedulingOf } from "./pod-status.ts";

/** Most pods have started by now, and their events are never asked for. */
const QUIET_TIME = 2000;
/** Enough for an autoscaler to add a node, and for that to pull a large image. */
const START_TIME = 10 * 60_000;
const DIAL_TIME = 20_000;
const REMOVAL_TIME = 30_000;

type StartHooks = Pick<Hooks, "onProgress" | "signal">;

/** Resolves when its guest has dialled, or it has ended. With no guest, when it runs. */
export async function startPod(
  api: Api,
  manifest: V1Pod,
  guest: Invitation | undefined,
  hooks: StartHooks,
): Promise<Container> {
  hooks.signal?.throwIfAborted();
  const pod = new Pod(api, manifest.metadata?.name ?? "", guest);
  try {
    await api.createPod(manifest);
  } catch (error) {
    // If only the answer was lost, there is a pod. Its guest is turned away, so it ends and is swept up.
    if (!(error instanceof Refused)) throw error;
    throw new Error(`Kubernetes refused the pod: ${error.message.replace(/\.$/, "")}. ${fixFor(error)}`);
  }
  try {
    await pod.started(hooks);
    return pod;
  } catch (error) {
    await pod.remove().catch(ignore);
    throw error;
  }
}

export class Pod implements Container {
  private readonly end = new Deferred<ContainerEnd>();
  readonly ended = this.end.promise;
  private watch?: AbortController;
  private last?: V1Pod;
  private onChange: (pod: V1Pod) => void = ignore;

  constructor(
    private readonly api: Api,
    private readonly name: string,
    private readonly guest?: Invitation,
  ) {}

  async started({ onProgress, signal }: StartHooks): Promise<void> {
    const outcome = new Deferred<unknown>();
    const events = new AbortController();
    const timers: NodeJS.Timeout[] = [];
    let progress: string | undefined;
    let dialTimer: NodeJS.Timeout | undefined;
    const fail = (message: string | undefined) => message && outcome.reject(new Error(message));
    const giveUp = (why: string) => fail(progress ? `${why} Kubernetes last said: ${progress}` : why);
    const report = (text: string | undefined) => {
      if (!text || text === progress) return;
      progress = text;
      onProgress?.(text);
    };

    this.onChange = (pod) => {
      fail(failureOf(pod));
      report(schedulingOf(pod));
      if (!isRunning(pod)) return;
      const { guest } = this;
      if (guest) dialTimer ??= setTimeout(() => fail(guest.whyAbsent), DIAL_TIME);
      else outcome.resolve(undefined);
    };
    this.follow();
    this.ended.then(outcome.resolve);
    this.guest?.connection.then(outcome.resolve, outcome.reject);
    timers.push(
      setTimeout(
        () => this.api.followEvents(this.name, (event) => report(progressOf(event)), events.signal),
        QUIET_TIME,
      ),
      setTimeout(() => giveUp(`The pod did not start within ${START_TIME / 60_000} minutes.`), START_TIME),
    );
    using _ = onAbort(signal, (reason) => (progress ? giveUp(messageOf(reason)) : outcome.reject(reason)));
    await outcome.promise.finally(() => {
      this.onChange = ignore;
      events.abort();
      for (const timer of [...timers, dialTimer]) clearTimeout(timer);
    });
  }

  async remove(): Promise<void> {
    // The guest leaves at once when its connection closes. The kubelet would wait two seconds before it killed it.
    this.guest?.hangUp();
    this.follow();
    try {
      await this.api.deletePod(this.name);
      if (await endsWithin(this.ended, REMOVAL_TIME)) return;
      throw new Error(
        `The pod ${this.name} was deleted, but its node has not said that it ended. Check that node.`,
      );
    } catch (error) {
      // A watch would keep the gateway from exiting. The next call starts another.
      this.watch?.abort();
      this.watch = undefined;
      throw error;
    }
  }

  private follow(): void {
    if (this.watch) return;
    const watch = new AbortController();
    this.watch = watch;
    const onChange = (pod: V1Pod | undefined) => {
      this.last = pod ?? this.last;
      if (pod) this.onChange(pod);
      if (pod && !hasEnded(pod)) return;
      this.end.resolve(endOf(this.last, !pod || pod.metadata?.deletionTimestamp !== undefined));
      watch.abort();
    };
    this.api.followPod(this.name, onChange, watch.signal);
  }
}

function fixFor({ message, status }: Refused): string {
  if (/exceeded quota/.test(message))
    return "Wait for other sessions to end, or raise the namespace's quota.";
  if (/failed quota/.test(message)) return "Set those in limits, or as resources in kubernetes.podTemplate.";
  if (/RuntimeClass/.test(message)) return "Check containers.runtime.";
  if (/cannot create resource/.test(message))
    return "Give the gateway the Role in deploy/kubernetes/rbac.yaml.";
  if (/violates PodSecurity/.test(message)) {
    return "That standard needs a gateway that is not root, and files on persistent volume claims.";
  }
  return status === 404
    ? "Check kubernetes.namespace."
    : "Check kubernetes.podTemplate, and the namespace's rules.";
}
