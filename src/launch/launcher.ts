import { mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import { messageOf, Refusal } from "../rpc/errors.ts";
import { folderName } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";
import { confine } from "./confine.ts";
import { environmentOf } from "./environment.ts";
import { type Exit, explainExit } from "./explain-exit.ts";
import { removeTree, resetHome } from "./home.ts";
import { prlimitArgs } from "./limits.ts";
import { findProgram, findSystemProgram, locate } from "./locate.ts";
import { fillPlaceholders } from "./placeholders.ts";
import { chooseSandbox, type Sandbox } from "./sandbox.ts";
import { makeTemp, removeOrphanedTemps } from "./temp.ts";
import { vet } from "./vet.ts";

/** All that is needed to spawn one worker. */
export interface Launch {
  command: string;
  args: string[];
  cwd: string;
  env: Record<string, string>;
  /** For the operator's log: how this worker is less confined than usual. */
  warning?: string;
  /** Removes the private temp folder. */
  dispose(): Promise<void>;
  /** A sentence that names the likely fix, where there is one. */
  explainExit(exit: Exit): string | undefined;
}

/** Turns an agent's config into a command that is confined to one user. */
export class Launcher {
  static async create(config: Config): Promise<Launcher> {
    const [sandbox] = await Promise.all([chooseSandbox(config.sandbox), removeOrphanedTemps()]);
    return new Launcher(config, sandbox, vet(config, sandbox));
  }

  readonly sandbox: Sandbox["name"];

  private constructor(
    private readonly config: Config,
    private readonly backend: Sandbox,
    readonly warnings: string[],
  ) {
    this.sandbox = backend.name;
  }

  async prepare(agent: AgentConfig, user: User): Promise<Launch> {
    const temp = await makeTemp();
    const dispose = () => removeTree(temp).catch(() => {});
    try {
      const command = await this.command(agent, user, temp);
      return { ...command, dispose, explainExit: (exit) => explainExit(exit, agent, this.sandbox) };
    } catch (error) {
      await dispose();
      throw new Refusal("agent_exited", `The agent "${agent.name}" cannot start: ${messageOf(error)}`);
    }
  }

  private async command(template: AgentConfig, user: User, temp: string) {
    const home = path.join(this.config.dataDir, "homes", folderName(user.name), folderName(template.name));
    const agent = fillPlaceholders(template, user, home);
    const env = environmentOf(agent, { ...this.homeVariables(user, home), TMPDIR: temp });
    const program = findProgram(agent.command, env.PATH ?? "");
    if (!program) {
      throw new Error(
        `${agent.command} is not installed, or is not executable. ` +
          `Install it, or set agents.${agent.name}.command to its path.`,
      );
    }
    await mkdir(user.workspace, { recursive: true });
    await resetHome(home, agent.home);
    const cwd = agent.cwd ?? (await realpath(user.workspace));
    if (!locate(cwd)?.isFolder) throw new Error(`${cwd} is not a folder. Mend agents.${agent.name}.cwd.`);

    const worker = { agent, user, program, cwd, env, home, temp };
    const { prefix, warning } = await confine(worker, this.config, this.backend);
    const limits = prlimitArgs(agent.limits);
    const limited = limits.length > 0 ? [findSystemProgram("prlimit") ?? "prlimit", ...limits, "--"] : [];
    const [command = program, ...args] = [...prefix, ...limited, program, ...agent.args];
    return { command, args, cwd, env, warning };
  }

  private homeVariables(user: User, home: string): Record<string, string> {
    if (!user.lone) return { HOME: home };
    if (this.sandbox === "off") return { HOME: homedir() };
    // Of their own home only the login is writable, and tools fail without a cache.
    const cache = path.join(home, ".cache");
    return { HOME: homedir(), XDG_CACHE_HOME: cache, npm_config_cache: path.join(cache, "npm") };
  }
}
