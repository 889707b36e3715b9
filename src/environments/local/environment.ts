import type { Server } from "node:net";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { endsWithin, ignore } from "../../async/waiting.ts";
import type {
  Environment,
  EnvironmentSpec,
  ExitStatus,
  Hooks,
  Program,
  Terminal,
  TerminalSize,
  Usage,
} from "../environment.ts";
import type { Guest } from "../guest/client.ts";
import { GUEST_MAIN } from "../guest/files.ts";
import { dialLoopback } from "./loopback.ts";
import { handOverScript, serveOn } from "./network.ts";
import {
  hasJobAmong,
  MARKER_VARIABLE,
  newMarker,
  pidsMarked,
  ticksSinceBoot,
} from "./processes/descendants.ts";
import { type Child, helper } from "./processes/helper.ts";
import { HIDDEN_DEBUGGER, stopGroup } from "./processes/signals.ts";
import { askInsideToStop, killTree, terminate } from "./processes/terminate.ts";
import { type Tree, usageOf } from "./processes/trees.ts";

/** What goes before a command. */
export interface Prefixes {
  /** Makes namespaces, which a second program cannot enter from outside. */
  outer: string[];
  /** Confines one program. The guest runs between the two. */
  inner: string[];
}

type Variables = Record<string, string>;

const KILLED: ExitStatus = { code: null, signal: "SIGKILL" };
const EXIT_GRACE = 5000;

/** The dynamic loader obeys these, so they could have the sandbox's own program run what an agent has written. */
const OF_THE_LOADER = /^(LD_|GCONV_PATH$)/;

/* `$0` is Node, and `$1` the guest, whose connection is descriptor 4. A program gets neither that nor Node's channel. */
const GUEST = `read -r _ && exec /usr/bin/env -i "$0" ${HIDDEN_DEBUGGER} "$1"`;
const GUEST_ALONE = `exec <&4 3>&- 4>&-; ${GUEST}`;
const PROGRAM_ALONE = 'shift; exec "$@" 3>&- 4>&-';
/** Until the guest is needed, it costs only a shell that waits. */
const PROGRAM_AND_GUEST = `({ ${GUEST}; } <&4 3>&- 4>&- >/dev/null 2>&1 &); ${PROGRAM_ALONE}`;

export class LocalEnvironment implements Environment, Tree {
  readonly marker?: string;
  readonly leaders: number[] = [];
  private readonly servers: Server[] = [];
  /** The process that has a guest beside it, or is one. */
  private host?: Promise<Child>;
  private guest?: Promise<Guest>;
  private isClosed = false;

  constructor(
    private readonly spec: EnvironmentSpec,
    private readonly prefixes: Prefixes,
    private readonly isIsolated: boolean,
    private readonly hooks: Hooks,
  ) {
    this.marker = spec.owner && newMarker(spec.owner);
  }

  async start(words: string[], variables?: Variables): Promise<Program> {
    const order = this.orderOf(words, variables);
    const lastsUntil = this.prefixes.outer.length > 0 ? this.spec.lastsUntil : undefined;
    if (lastsUntil === "closed" || (lastsUntil && this.host)) return (await this.reachGuest()).start(order);
    const needsScript = lastsUntil || this.spec.ports?.length;
    const started = this.spawn(
      needsScript ? (lastsUntil ? PROGRAM_AND_GUEST : PROGRAM_ALONE) : undefined,
      order,
    );
    if (lastsUntil) this.host = started;
    const { pid, control: _control, ...child } = await started;
    return { ...child, id: pid, stop: () => stopGroup(pid) };
  }

  async startTerminal(words: string[], size: TerminalSize, variables?: Variables): Promise<Terminal> {
    return (await this.reachGuest()).startTerminal(this.orderOf(words, variables), size);
  }

  async connect(port: number): Promise<Duplex> {
    if (this.isIsolated && !this.spec.lastsUntil) throw new Error("This environment accepts no connections.");
    return this.isIsolated ? (await this.reachGuest()).connect(port) : dialLoopback(port);
  }

  usage(): Promise<Usage> {
    return usageOf(this);
  }

  watchJobs(): () => Promise<boolean> {
    const since = ticksSinceBoot();
    return async () => hasJobAmong(await pidsMarked(this.marker), since);
  }

  async close(): Promise<void> {
    this.isClosed = true;
    if (this.guest && this.spec.lastsUntil === "closed") await askInsideToStop(this);
    await (this.spec.keepsDaemons ? Promise.all(this.leaders.map(stopGroup)) : terminate(this));
    this.disconnect();
  }

  async kill(): Promise<void> {
    this.isClosed = true;
    await killTree(this).finally(() => this.disconnect());
  }

  private orderOf(words: string[], more?: Variables) {
    const { spec, marker, prefixes } = this;
    const all = Object.entries({ ...spec.variables, ...more, ...(marker && { [MARKER_VARIABLE]: marker }) });
    const late = all.filter(([name]) => OF_THE_LOADER.test(name));
    const setLate = late.length > 0 ? ["/usr/bin/env", ...late.map((pair) => pair.join("="))] : [];
    const variables = Object.fromEntries(all.filter((pair) => !late.includes(pair)));
    return { command: [...prefixes.inner, ...setLate, ...words], cwd: spec.cwd, variables };
  }

  /** Makes a sandbox. The script runs in it first, after the ports have been handed over. */
  private async spawn(script: string | undefined, order: ReturnType<typeof this.orderOf>): Promise<Child> {
    const { ports = [] } = this.spec;
    if (ports.length > 0 && this.leaders.length > 0)
      throw new Error("This environment has started its one program.");
    const shell = script && [
      "/bin/sh",
      "-c",
      `${handOverScript(ports)}\n${script}`,
      process.execPath,
      GUEST_MAIN,
    ];
    const [command = "", ...args] = [...this.prefixes.outer, ...(shell || []), ...order.command];
    const hasControl = script === GUEST_ALONE || script === PROGRAM_AND_GUEST;
    const program = {
      command,
      args,
      cwd: order.cwd,
      env: order.variables,
      hasControl,
      servers: ports.length,
    };
    const child = await helper.spawn(program, (handle) => {
      if (this.isClosed) handle.close();
      else this.servers.push(serveOn(handle, this.hooks.onConnection));
    });
    this.leaders.push(child.pid);
    return child;
  }

  private async reachGuest(): Promise<Guest> {
    if (this.isClosed) throw new Error("The environment has closed.");
    this.guest ??= this.startGuest();
    return this.guest;
  }

  private async startGuest(): Promise<Guest> {
    const isAlone = !this.host;
    this.host ??= this.spawn(GUEST_ALONE, { ...this.orderOf([]), command: [] });
    const [{ Guest }, host] = await Promise.all([import("../guest/client.ts"), this.host]);
    const connection = host.control as Duplex;
    const complaint = isAlone ? text(host.stderr).catch(() => "") : undefined;
    if (isAlone) for (const pipe of [host.stdin, host.stdout]) pipe.destroy();
    const onLost = async () =>
      (await endsWithin(host.exited, EXIT_GRACE)) && isAlone ? host.exited : KILLED;
    connection.write("\n");
    try {
      const guest = new Guest(connection, host.pid, onLost);
      // The first answer shows that it has started.
      await guest.listen([], undefined);
      return guest;
    } catch (error) {
      const { interruption } = await onLost();
      const lines = (await complaint)?.split("\n");
      const reason = interruption ?? lines?.find((line) => line.startsWith("Error")) ?? lines?.[0];
      throw reason ? new Error(reason) : error;
    }
  }

  private disconnect(): void {
    for (const server of this.servers) server.close();
    this.host?.then(({ control }) => control?.destroy(), ignore);
  }
}
