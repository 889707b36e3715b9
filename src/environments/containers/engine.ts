import type { Duplex } from "node:stream";
import type { Hooks, Limits } from "../environment.ts";

/* What differs between Docker and Kubernetes. `backend.ts` makes a backend of either. */

/** From the config. */
export interface EngineSettings {
  dataDir: string;
  /** For a spec that names none. */
  image: string;
  runtime?: string;
  nodeUrl?: string;
  /** The gateway must not start unless its containers have no network. */
  isolationNeeded: boolean;
  kubernetes: { namespace?: string; podTemplate: unknown };
}

export interface Engine {
  /** As `sandbox` in the config has it. */
  readonly name: string;
  /** Its containers take their memory and processes from the gateway's own machine. */
  readonly isOnThisMachine: boolean;
  /** Whether it can mount this file or folder of the gateway's. Inside a container, that takes a volume. */
  canMount(file: string): boolean;
  /** How to make a folder one that it can mount, as a sentence. */
  readonly mountAdvice: string;
  /** For what only a real container can show. It is called at the start, with a way to open and close an empty one. */
  prove?(tryOne: (signal: AbortSignal) => Promise<void>): Promise<void>;
  /** Prepares the way on which one guest will dial the gateway. `folder` is private, and can be mounted. */
  expectGuest(folder: string): Promise<ExpectedGuest>;
  /**
   * Pulls the image if need be, and starts the container. If it throws, as it does when the signal aborts, the message
   * names the cause and the fix, and nothing is left.
   */
  run(spec: ContainerSpec, hooks: Pick<Hooks, "onProgress" | "signal">): Promise<Container>;
  /** The containers that have this label, on any node and in any state. */
  list(label: string, value: string): Promise<ListedContainer[]>;
}

export interface ExpectedGuest extends Disposable {
  /** What the container needs in order to dial: `ADDRESS_VARIABLE` of `guest/messages.ts`, and perhaps a mount. */
  variables: Record<string, string>;
  mounts: Mount[];
  connection: Promise<Duplex>;
}

/** It has no network, no capability and no token, its root is read-only, and it runs as the gateway's account. */
export interface ContainerSpec {
  name: string;
  image: string;
  /** In place of the image's entry point. */
  command: string[];
  /** The engine shows these to whoever may inspect the container, so none is a lasting secret. */
  variables: Record<string, string>;
  labels: Record<string, string>;
  /** Outermost first. */
  mounts: Mount[];
  limits: Pick<Limits, "memory" | "cpus" | "processes">;
}

export interface Mount {
  /** As the gateway sees it. `canMount` has said yes. */
  source: string;
  target: string;
  isReadOnly: boolean;
}

export interface Container {
  /** Never rejects. */
  ended: Promise<ContainerEnd>;
  /** Kills it if it runs. Resolves when its processes are gone. It may be called again. */
  remove(): Promise<void>;
}

export interface ContainerEnd {
  /** For a message, such as "its pod was evicted: the node was low on memory". */
  reason: string;
  exitCode?: number;
  isOutOfMemory?: boolean;
  /** The end of what its command printed. */
  output: string;
}

export interface ListedContainer extends Pick<Container, "remove"> {
  labels: Record<string, string>;
  hasEnded: boolean;
}
