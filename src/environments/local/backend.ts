import { once } from "node:events";
import { connect, type Server } from "node:net";
import type { Duplex } from "node:stream";
import { findSystemProgram } from "../../files/programs.ts";
import type { Backend, Environment, EnvironmentSpec, Program, Usage } from "../environment.ts";
import { Connector, networkPrefix } from "./network.ts";
import { hasBackgroundJob, MARKER_VARIABLE, newMarker, ticksSinceBoot } from "./processes/descendants.ts";
import { helper } from "./processes/helper.ts";
import { stopGroup } from "./processes/signals.ts";
import { killTree, terminate } from "./processes/terminate.ts";
import { type Tree, usageOf } from "./processes/trees.ts";
import { planView, type View } from "./view.ts";

// The kernel sends SIGXCPU at the soft limit, which names the cause, and SIGKILL at the hard one.
const CPU_GRACE_SECONDS = 2;

/** What sets one local backend apart from the others. */
export interface Sandbox extends Pick<Backend, "name" | "isolatesNetwork" | "canMask"> {
  /** What goes before a command to give it this view. */
  prefix?(view: View, cwd: string, temp: string): string[];
}

/** Runs programs as processes of this machine, each behind the sandbox's prefix. */
export function localBackend({ prefix, ...abilities }: Sandbox): Backend {
  const commandLine = (spec: EnvironmentSpec, command: string[]) => {
    const { files, cwd, limits = {} } = spec;
    const confinement = files && prefix ? prefix(planView(files), cwd, files.temp) : [];
    return [...confinement, ...networkPrefix(spec), ...limitsPrefix(limits), ...command];
  };
  return {
    ...abilities,
    commandLine,
    open: async (spec, onEgress) =>
      new LocalEnvironment(spec, commandLine(spec, []), abilities.isolatesNetwork, onEgress),
    wasInterruptedSince: (time) => helper.interruptedAt >= time,
  };
}

/** For `sandbox: off`, and for the gateway's own tools. */
export const unconfined = localBackend({ name: "off", isolatesNetwork: false, canMask: false });

export class LocalEnvironment implements Environment, Tree {
  readonly marker?: string;
  readonly leaders: number[] = [];
  private connector?: Connector;

  constructor(
    private readonly spec: EnvironmentSpec,
    private readonly prefix: string[],
    private readonly isIsolated: boolean,
    private readonly onEgress?: (server: Server) => void,
  ) {
    this.marker = spec.owner && newMarker(spec.owner);
  }

  async start(words: string[], variables?: Record<string, string>): Promise<Program> {
    const { spec, marker, leaders } = this;
    const hasEgress = spec.egressPort !== undefined;
    // The first program's sandbox makes the loopback, and a second one cannot enter it.
    if (hasEgress && leaders.length > 0) throw new Error("This environment has started its one program.");
    const [command = "", ...args] = [...this.prefix, ...words];
    const env = { ...spec.variables, ...variables, ...(marker && { [MARKER_VARIABLE]: marker }) };
    const program = { command, args, cwd: spec.cwd, env, hasControl: hasEgress && spec.acceptsConnections };
    const { pid, control, ...child } = await helper.spawn(program, hasEgress ? this.onEgress : undefined);
    leaders.push(pid);
    if (control) this.connector = new Connector(control);
    return { ...child, id: pid, stop: () => stopGroup(pid) };
  }

  async connect(port: number): Promise<Duplex> {
    if (this.connector) return this.connector.connect(port);
    if (this.isIsolated) throw new Error("This environment accepts no connections.");
    const socket = connect({ port, host: "127.0.0.1", allowHalfOpen: true });
    await once(socket, "connect");
    return socket;
  }

  usage(): Promise<Usage> {
    return usageOf(this);
  }

  watchJobs(): () => Promise<boolean> {
    const since = ticksSinceBoot();
    return () => hasBackgroundJob(this.marker, since);
  }

  async close(): Promise<void> {
    this.connector?.close();
    await (this.spec.keepsDaemons ? Promise.all(this.leaders.map(stopGroup)) : terminate(this));
  }

  kill(): Promise<void> {
    this.connector?.close();
    return killTree(this);
  }
}

function limitsPrefix({ cpu, openFiles }: NonNullable<EnvironmentSpec["limits"]>): string[] {
  const seconds = cpu === undefined ? undefined : Math.max(1, Math.ceil(cpu / 1000));
  const limits = [
    // SIGXCPU would leave a core file in the workspace.
    ...(seconds ? [`--cpu=${seconds}:${seconds + CPU_GRACE_SECONDS}`, "--core=0"] : []),
    ...(openFiles ? [`--nofile=${openFiles}`] : []),
  ];
  return limits.length > 0 ? [findSystemProgram("prlimit") ?? "prlimit", ...limits, "--"] : [];
}
