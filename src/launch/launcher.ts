import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import { hasSeveralUsers } from "../config/resolve.ts";
import type { Config } from "../config/schema.ts";
import { chooseBackend, chooseEngine, isEngine, withOwnLoopback } from "../environments/backends.ts";
import type { Backend, LocalBackend } from "../environments/environment.ts";
import { removeOrphanedTemps } from "../environments/host.ts";
import type { Invocation } from "../environments/run.ts";
import { gatewayPaths, workspaceRoots } from "./private-paths.ts";
import { type LaunchSpec, type LaunchUser, specOf } from "./spec.ts";
import type { Task } from "./task.ts";
import { vet } from "./vet.ts";
import { vetTasks } from "./vet-tasks.ts";

/** A shell script of the gateway's own, which works on files that an agent can write. */
interface Script {
  script: string;
  args: string[];
  env: Record<string, string>;
  /** The one program that it needs besides the system's. */
  tool: string;
  temp: string;
  /** No agent may be able to replace these folders with links. */
  write: string[];
  read: string[];
}

/** One config with the backend that was chosen for it. It says what each program's environment is to be. */
export class Launcher {
  static async create(config: Config): Promise<Launcher> {
    const [{ backend, reasons }] = await Promise.all([backendFor(config), removeOrphanedTemps()]);
    const isolated = await isolatedBackend(config, backend);
    const warnings = [...vet(config, backend, reasons), ...vetTasks(config, isolated !== undefined)];
    return new Launcher(config, backend, isolated, warnings);
  }

  private constructor(
    private readonly config: Config,
    readonly backend: Backend,
    /** For a task that needs a loopback of its own, also where the network is open. Absent if none does, or can. */
    readonly isolated: Backend | undefined,
    readonly warnings: string[],
  ) {}

  get sandbox(): string {
    return this.backend.name;
  }

  specOf(agent: AgentConfig, user: LaunchUser, task?: Task): LaunchSpec {
    return specOf(this.config, this, agent, user, task);
  }

  backendOf({ hosts }: LaunchSpec): Backend {
    return (hosts && this.isolated) ?? this.backend;
  }

  /** Confines it as a worker is, but with no home, no credentials and no way through the egress proxy. */
  confineScript({
    script,
    args,
    env,
    tool,
    temp,
    write,
    read,
  }: Script): Invocation & { backend: LocalBackend } {
    const { config } = this;
    const backend = this.backend.local;
    const PATH = [path.dirname(tool), "/usr/bin", "/bin"].join(path.delimiter);
    const files = {
      own: [...write, temp],
      write: [],
      read,
      command: { program: tool, cwd: temp, files: [], searchPath: "" },
      hide: [...gatewayPaths(config), ...workspaceRoots(config)],
      temp,
    };
    const variables = { PATH, HOME: temp, TMPDIR: temp, LC_ALL: "C", ...env };
    const spec = { files, cwd: temp, variables, keepsDaemons: true };
    return { backend, spec, command: ["/bin/sh", "-ec", script, "sh", ...args] };
  }
}

async function backendFor(config: Config): Promise<{ backend: Backend; reasons: string[] }> {
  const { sandbox, dataDir, containers, nodeUrl, kubernetes } = config;
  const { network } = config.policy;
  if (!isEngine(sandbox)) return chooseBackend(sandbox, network, hasSeveralUsers(config));
  const settings = { ...containers, dataDir, nodeUrl, kubernetes, isolationNeeded: network !== "open" };
  return { backend: await chooseEngine(sandbox, settings), reasons: [] };
}

async function isolatedBackend({ repositories }: Config, backend: Backend): Promise<Backend | undefined> {
  if (backend.isolatesNetwork) return backend;
  const usesPorts = Object.values(repositories).some(
    ({ start, forward }) => start || Object.keys(forward).length > 0,
  );
  return usesPorts ? withOwnLoopback(backend) : undefined;
}
