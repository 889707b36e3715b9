import { once } from "node:events";
import { closeSync } from "node:fs";
import { createServer } from "node:net";
import path from "node:path";
import Docker from "dockerode";
import { ignore } from "../../../async/waiting.ts";
import { messageOf } from "../../../rpc/errors.ts";
import { ADDRESS_VARIABLE } from "../../guest/messages.ts";
import { pinned } from "../../local/pinned.ts";
import { openReal } from "../../local/swappable.ts";
import type { ContainerSpec, Engine, EngineSettings, ExpectedGuest } from "../engine.ts";
import { OWN_FOLDER } from "../installation.ts";
import { remove, watch } from "./container.ts";
import { explain, statusOf } from "./errors.ts";
import { pull } from "./pull.ts";
import { type Volumes, volumesOf } from "./volumes.ts";

const REQUEST_TIMEOUT = 60_000;
/** Without a limit, one fork bomb would stop the whole machine. */
const DEFAULT_PROCESSES = 4096;
/** Docker's 64 MB is too little for a browser. It is taken only as it is used, and counts toward `limits.memory`. */
const SHARED_MEMORY = 2 ** 30;
/** When the machine's memory runs out, the kernel kills a program in a container, and not the gateway. */
const FIRST_TO_GO = 1000;

interface Host {
  volumes: Volumes;
  user: string;
  runtime?: string;
}

/** Docker, or Podman's socket, as DOCKER_HOST names it. Throws if it does not answer. */
export async function createEngine({ runtime }: EngineSettings): Promise<Engine> {
  const docker = new Docker();
  const inTime = () => ({ abortSignal: AbortSignal.timeout(REQUEST_TIMEOUT) });
  const [info, volumes] = await Promise.all([docker.info(inTime() as never), volumesOf(docker)]).catch(
    explain,
  );
  const { SecurityOptions: options = [], Runtimes: runtimes = {} } = info as unknown as Info;
  if (runtime && !(runtime in runtimes)) {
    const known = Object.keys(runtimes).join(", ");
    throw new Error(
      `Docker has no runtime "${runtime}". Install it, or set containers.runtime to one of: ${known}.`,
    );
  }
  // A rootless engine shows the account that runs it as root.
  const isRoot = options.includes("name=rootless") && !volumes.isInContainer;
  const host = { volumes, runtime, user: isRoot ? "0:0" : `${process.getuid?.()}:${process.getgid?.()}` };

  return {
    name: "docker",
    isOnThisMachine: true,
    canMount: (file) => volumes.onHost(file) !== undefined,
    mountAdvice:
      "The engine must run on this machine. If the gateway is in a container, put that folder on a volume.",
    expectGuest,

    async run(spec, hooks) {
      const create = () => docker.createContainer({ ...optionsOf(spec, host), ...inTime() });
      try {
        const container = await create().catch(async (error: unknown) => {
          if (statusOf(error) !== 404) throw error;
          await pull(docker, spec.image, hooks);
          return create();
        });
        await container.start(inTime());
        hooks.signal?.throwIfAborted();
        return watch(container);
      } catch (error) {
        await remove(docker.getContainer(spec.name)).catch(ignore);
        hooks.signal?.throwIfAborted();
        return explain(error);
      }
    },

    async list(label, value) {
      const listed = await docker.listContainers({
        all: true,
        filters: { label: [`${label}=${value}`] },
        ...inTime(),
      });
      return listed.map(({ Id, Labels, State }) => ({
        labels: Labels,
        hasEnded: ["exited", "dead", "stopped"].includes(State),
        remove: () => remove(docker.getContainer(Id)),
      }));
    },
  };
}

interface Info {
  SecurityOptions?: string[];
  Runtimes?: Record<string, unknown>;
}

/** A socket that takes one connection. Its whole path may be too long for a socket's, so it is made by a short one. */
async function expectGuest(folder: string): Promise<ExpectedGuest> {
  const fd = openReal(folder);
  const server = createServer().on("close", () => closeSync(fd));
  server.maxConnections = 1;
  const target = path.join(OWN_FOLDER, "gateway.sock");
  await once(server.listen(path.join(pinned({ fd }, folder), "gateway.sock")), "listening").catch((error) => {
    server.close();
    throw new Error(`No socket can be made in ${folder}: ${messageOf(error)}`);
  });
  return {
    variables: { [ADDRESS_VARIABLE]: target },
    mounts: [{ source: path.join(folder, "gateway.sock"), target, isReadOnly: false }],
    connection: new Promise((resolve) =>
      server.once("connection", (socket) => resolve(socket.on("error", ignore))),
    ),
    [Symbol.dispose]: () => void server.close(),
  };
}

function optionsOf(spec: ContainerSpec, { volumes, user, runtime }: Host): Docker.ContainerCreateOptions {
  const { memory, cpus, processes = DEFAULT_PROCESSES } = spec.limits;
  return {
    name: spec.name,
    Image: spec.image,
    Entrypoint: spec.command,
    Env: Object.entries(spec.variables).map((pair) => pair.join("=")),
    Labels: spec.labels,
    User: user,
    WorkingDir: "/",
    Healthcheck: { Test: ["NONE"] },
    HostConfig: {
      NetworkMode: "none",
      CapDrop: ["ALL"],
      SecurityOpt: ["no-new-privileges"],
      ReadonlyRootfs: true,
      Mounts: spec.mounts.map(({ source, target, isReadOnly }) => ({
        Type: "bind",
        Source: volumes.onHost(source) ?? source,
        Target: target,
        ReadOnly: isReadOnly,
      })),
      Runtime: runtime,
      Memory: memory,
      MemorySwap: memory,
      NanoCpus: cpus && Math.round(cpus * 1e9),
      PidsLimit: processes,
      ShmSize: SHARED_MEMORY,
      OomScoreAdj: FIRST_TO_GO,
      // A program can write to the first process's output, and an engine's log has no limit by default.
      LogConfig: { Type: "json-file", Config: { "max-size": "1m" } },
    },
  };
}
