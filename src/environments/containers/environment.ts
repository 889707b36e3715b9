import { randomUUID } from "node:crypto";
import { closeSync } from "node:fs";
import { mkdir, rmdir } from "node:fs/promises";
import path from "node:path";
import type { Duplex } from "node:stream";
import { Deadline, endsWithin, ignore, unlessAborted } from "../../async/waiting.ts";
import { trustOf } from "../../files/trust.ts";
import type {
  Environment,
  EnvironmentSpec,
  ExitStatus,
  Files,
  Hooks,
  Limits,
  Program,
  Terminal,
  TerminalSize,
  Usage,
} from "../environment.ts";
import { Guest } from "../guest/client.ts";
import { GUEST_MAIN } from "../guest/files.ts";
import { CPU_GRACE_SECONDS } from "../local/backend.ts";
import { pinned } from "../local/pinned.ts";
import { LAPSED } from "../local/processes/messages.ts";
import { openReal } from "../local/swappable.ts";
import { planView } from "../local/view.ts";
import { removeTree } from "../run.ts";
import { followDeadline, isPastDeadline } from "./deadline.ts";
import type { Container, Engine, Mount } from "./engine.ts";
import { explainRefusal, startFailure } from "./failure.ts";
import { Installation } from "./installation.ts";
import type { Instance } from "./instance.ts";
import { mountsFor } from "./mounts.ts";

/** The shell is the container's first process, and so reaps the orphans that Node would leave as zombies. */
const INIT = 'trap "exit 143" TERM; "$0" "$1" & wait $!';

const DIAL_TIMEOUT = 60_000;
/** How long an engine may take to say why a container has ended. */
const EPITAPH_TIMEOUT = 5000;
const TERMINATE_TIMEOUT = 5000;
/** A program can freeze the guest, which must not hold up the watch on other users. */
const ANSWER_TIMEOUT = 1000;

const KILLED: ExitStatus = { code: null, signal: "SIGKILL" };
const NOTHING = { tasks: 0, memory: 0, sharedMemory: 0 };

type Variables = Record<string, string>;

/** One container. The gateway asks the engine only to start and remove it, and does all else through its guest. */
export class ContainerEnvironment implements Environment {
  private readonly files: Files;
  private readonly installation: Installation;
  private readonly registration: ReturnType<Instance["register"]>;
  private folder?: string;
  private container?: Container;
  private connected?: Guest;
  private lastUsage = NOTHING;
  private removed?: Promise<void>;

  constructor(
    private readonly spec: EnvironmentSpec & { image: string },
    private readonly engine: Engine,
    private readonly instance: Instance,
  ) {
    if (!spec.files) throw new Error("A container must be told which files it sees.");
    this.files = spec.files;
    this.installation = new Installation(this.files.command, trustOf(this.files));
    this.registration = instance.register();
  }

  /** If it throws, call `kill`. */
  async open(hooks: Hooks): Promise<void> {
    const { spec, files, engine, installation } = this;
    const { image, limits = {}, ports = [] } = spec;
    if (isPastDeadline()) throw new Error(LAPSED);
    const folder = await this.instance.makeTemp();
    this.folder = folder;
    const view = planView(files, installation.files);
    const planned = await mountsFor({ view, installation, files, folder, home: spec.variables.HOME });
    const mounts = await Promise.all(planned.map((mount) => this.mountable(mount, hooks)));

    using expected = await engine.expectGuest(folder);
    const command = ["/bin/sh", "-c", INIT, ...installation.commandOf([process.execPath, GUEST_MAIN])];
    const { variables } = expected;
    const container = await engine
      .run(
        { ...this.registration, image, command, variables, mounts: [...mounts, ...expected.mounts], limits },
        hooks,
      )
      .catch((error) => Promise.reject(explainRefusal(image, error)));

    this.container = container;

    const silent = () => new Error(`A container of ${image} has started, but does not reach the gateway.`);
    using deadline = new Deadline(DIAL_TIMEOUT, silent, hooks.signal);
    void container.ended.then((end) => {
      deadline.abort(startFailure(image, end));
      this.connected?.close();
    });
    const guest = this.greet(await unlessAborted(expected.connection, deadline.signal));
    const ready = [
      guest.listen(ports, hooks.onConnection),
      files.swappable && this.checkShared(files.swappable),
    ];
    await unlessAborted(Promise.all(ready), deadline.signal);
  }

  async start(words: string[], variables?: Variables): Promise<Program> {
    return this.guest.start(this.orderOf(words, variables));
  }

  async startTerminal(words: string[], size: TerminalSize, variables?: Variables): Promise<Terminal> {
    return this.guest.startTerminal(this.orderOf(words, variables), size);
  }

  async connect(port: number): Promise<Duplex> {
    return this.guest.connect(port);
  }

  async usage(): Promise<Usage> {
    const { guest } = this;
    this.lastUsage = await answerOr(this.removed ? NOTHING : this.lastUsage, guest.call("usage"));
    const { tasks, memory, sharedMemory } = this.lastUsage;
    return {
      tasks,
      memory,
      isElsewhere: !this.engine.isOnThisMachine,
      sharedMemory: () => sharedMemory,
      bytesWritten: () => answerOr(0, guest.call("bytesWritten")),
      openFiles: () => answerOr([], guest.call("openFiles")),
    };
  }

  watchJobs(): () => Promise<boolean> {
    const since = this.guest.call("now");
    since.catch(ignore);
    // A guest that is slow to answer is most likely beside a busy job.
    return async () =>
      !this.removed &&
      answerOr(
        true,
        since.then((time) => this.guest.call("hasJob", time)),
      );
  }

  async close(): Promise<void> {
    if (!this.removed) await endsWithin(this.guest.call("terminate"), TERMINATE_TIMEOUT);
    await this.kill();
  }

  kill(): Promise<void> {
    this.removed ??= (async () => {
      this.connected?.close();
      // With its connection gone it ends by itself, and the sweep removes what an engine that is down cannot.
      await this.container?.remove().catch(ignore);
      this.instance.wanted.delete(this.registration.name);
      if (this.folder) await removeTree(this.folder).catch(ignore);
    })();
    return this.removed;
  }

  private get guest(): Guest {
    return this.connected as Guest;
  }

  private greet(connection: Duplex): Guest {
    const guest = new Guest(connection, this.registration.name, () => this.statusWhenLost());
    const following = followDeadline(
      (milliseconds) => void guest.call("allowFor", milliseconds).catch(ignore),
    );
    void guest.closed.then(following[Symbol.dispose]);
    this.connected = guest;
    return guest;
  }

  private async mountable(mount: Mount, { onProgress }: Hooks): Promise<Mount> {
    if (this.engine.canMount(mount.source)) return mount;
    if (mount.isReadOnly)
      return { ...mount, source: await this.instance.copies.of(mount.source, onProgress) };
    throw new Error(`Containers cannot be given ${mount.source}. ${this.engine.mountAdvice}`);
  }

  /** Only the real folder shows what the gateway has just made in it. Git takes no notice of an empty folder. */
  private async checkShared(folder: string): Promise<void> {
    const fd = openReal(folder);
    const name = `.${randomUUID()}`;
    const sign = path.join(pinned({ fd }, folder), name);
    try {
      await mkdir(sign);
      if (await this.guest.call("exists", path.join(folder, name))) return;
      throw new Error(`A container was given another folder than ${folder}. ${this.engine.mountAdvice}`);
    } finally {
      await rmdir(sign).catch(ignore);
      closeSync(fd);
    }
  }

  private orderOf(words: string[], more?: Variables) {
    const { spec, installation } = this;
    const all = Object.entries({ ...spec.variables, ...more });
    return {
      command: [...limitsPrefix(spec.limits ?? {}), ...installation.commandOf(words)],
      cwd: spec.cwd,
      variables: Object.fromEntries(all.map(([name, value]) => [name, installation.translate(value)])),
    };
  }

  private async statusWhenLost(): Promise<ExitStatus> {
    if (this.removed) return KILLED;
    if (isPastDeadline()) return { ...KILLED, interruption: LAPSED };
    const { ended } = this.container as Container;
    if (!(await endsWithin(ended, EPITAPH_TIMEOUT)))
      return {
        ...KILLED,
        interruption: `its container was lost or stopped answering, and ${this.engine.name} does not say why`,
      };
    const { reason, isOutOfMemory } = await ended;
    return isOutOfMemory ? { ...KILLED, isOutOfMemory } : { ...KILLED, interruption: reason };
  }
}

async function answerOr<T>(fallback: T, answer: Promise<T>): Promise<T> {
  return (await endsWithin(answer, ANSWER_TIMEOUT)) ? answer.catch(() => fallback) : fallback;
}

/** An image may have no prlimit(1). */
function limitsPrefix({ cpu, openFiles }: Limits): string[] {
  const seconds = cpu === undefined ? undefined : Math.max(1, Math.ceil(cpu / 1000));
  const limits = [
    ...(seconds ? [`-S -t ${seconds}`, `-H -t ${seconds + CPU_GRACE_SECONDS}`, "-c 0"] : []),
    ...(openFiles ? [`-n ${openFiles}`] : []),
  ];
  if (limits.length === 0) return [];
  return ["/bin/sh", "-c", `${limits.map((limit) => `ulimit ${limit} && `).join("")}exec "$@"`, "sh"];
}
