import { mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import type { AgentConfig, OwnHome } from "../config/agent-schema.ts";
import { hasSeveralUsers } from "../config/resolve.ts";
import type { Config } from "../config/schema.ts";
import { prlimitArgs } from "../environments/local/limits.ts";
import type { Program } from "../environments/local/processes/messages.ts";
import { removeTree } from "../environments/local/remove-tree.ts";
import { chooseSandbox, type Sandbox } from "../environments/local/sandbox.ts";
import { makeTemp, removeOrphanedTemps } from "../environments/local/temp.ts";
import { findProgram, findSystemProgram } from "../files/programs.ts";
import { locate } from "../files/real-path.ts";
import { messageOf, Refusal } from "../rpc/errors.ts";
import { managedHome } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";
import { confine } from "./confine.ts";
import { explainExit, type WorkerExit } from "./explain-exit.ts";
import { resetHome } from "./homes/home.ts";
import { mirrorOwnHome } from "./homes/own-home.ts";
import { withStandIns } from "./model-keys/stand-ins.ts";
import { type WayOut, wayOutFor } from "./network.ts";
import { fillPlaceholders, type ListenerAddress } from "./placeholders.ts";
import { confineScript, type ScriptPlan } from "./script.ts";
import { environmentOf } from "./variables.ts";
import { vet } from "./vet.ts";

/** All that is needed to spawn one worker. */
export interface Launch extends Program {
  /** It must be spawned with an IPC channel, on which it sends the socket of its listener. */
  ipc: boolean;
  /** For the operator's log: how this worker is less confined than usual. */
  warning?: string;
  /** Removes the private temp folder, and saves a login that the worker has renewed. */
  dispose(): Promise<void>;
  /** A sentence that names the likely fix, where there is one. */
  explainExit(exit: WorkerExit): string | undefined;
}

/** Turns an agent's config into a command that is confined to one user. */
export class Launcher {
  static async create(config: Config): Promise<Launcher> {
    const [sandbox] = await Promise.all([
      chooseSandbox(config.sandbox, config.policy.network, hasSeveralUsers(config)),
      removeOrphanedTemps(),
    ]);
    return new Launcher(config, sandbox, vet(config, sandbox));
  }

  readonly sandbox: Sandbox["name"];
  /** Present where all that is confined has a network namespace of its own. */
  readonly wayOut: WayOut | undefined;

  private constructor(
    private readonly config: Config,
    private readonly backend: Sandbox,
    readonly warnings: string[],
  ) {
    this.sandbox = backend.name;
    this.wayOut = wayOutFor(config);
  }

  async prepare(agent: AgentConfig, user: User, listener?: ListenerAddress): Promise<Launch> {
    const temp = await makeTemp();
    let stopMirror: (() => Promise<void>) | undefined;
    const dispose = async () => {
      await stopMirror?.();
      await removeTree(temp).catch(() => {});
    };
    try {
      const own = this.ownHomeOf(agent, user);
      const home = managedHome(this.config.dataDir, user.name, agent.name);
      if (own)
        stopMirror = await mirrorOwnHome(fillPlaceholders(agent, user, home), own, {
          home,
          workspace: user.workspace,
        });
      const command = await this.command(agent, user, temp, listener);
      return { ...command, dispose, explainExit: (exit) => explainExit(exit, agent, this.sandbox) };
    } catch (error) {
      await dispose();
      throw new Refusal("agent_exited", `The agent "${agent.name}" cannot start: ${messageOf(error)}`);
    }
  }

  confineScript(plan: ScriptPlan): Program {
    return confineScript(plan, this.config, this.backend);
  }

  /** With no sandbox nothing would keep an agent from the real settings, and a keychain's login may depend on their place. */
  private ownHomeOf({ home: { own } }: AgentConfig, user: User): OwnHome | undefined {
    return user.lone && this.sandbox !== "off" && own !== "off" ? own : undefined;
  }

  private async command(template: AgentConfig, user: User, temp: string, listener?: ListenerAddress) {
    const home = managedHome(this.config.dataDir, user.name, template.name);
    const agent = fillPlaceholders(template, user, home, listener);
    const folders = { HOME: user.lone ? homedir() : home, TMPDIR: temp };
    const given = { ...this.ownHomeOf(agent, user)?.env, ...environmentOf(agent, folders) };
    const { env, files } = withStandIns({ env: given, files: agent.home.files }, listener);
    const program = findProgram(agent.command, env.PATH ?? "");
    if (!program) {
      throw new Error(
        `${agent.command} is not installed, or is not executable. ` +
          `Install it, or set agents.${agent.name}.command to its path.`,
      );
    }
    await mkdir(user.workspace, { recursive: true });
    await resetHome(home, { ...agent.home, files });
    const cwd = agent.cwd ?? (await realpath(user.workspace));
    if (!locate(cwd)?.isFolder) throw new Error(`${cwd} is not a folder. Mend agents.${agent.name}.cwd.`);

    const worker = { agent, user, program, cwd, env, home, temp, listener };
    const { prefix, ...confined } = await confine(worker, this.config, this.backend);
    const limits = prlimitArgs(agent.limits);
    const limited = limits.length > 0 ? [findSystemProgram("prlimit") ?? "prlimit", ...limits, "--"] : [];
    const wayOut = listener && this.wayOut;
    const [command = program, ...args] = [
      ...prefix,
      ...(wayOut?.prefix ?? []),
      ...limited,
      program,
      ...agent.args,
    ];
    return {
      command,
      args,
      cwd,
      ...confined,
      env: wayOut?.withProxy(confined.env) ?? confined.env,
      ipc: wayOut !== undefined,
    };
  }
}
