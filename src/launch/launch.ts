import { mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { ignore } from "../async/waiting.ts";
import type { Backend, Connection, Environment, EnvironmentSpec } from "../environments/environment.ts";
import { removeTree } from "../environments/run.ts";
import { findProgram } from "../files/programs.ts";
import { locate } from "../files/real-path.ts";
import { messageOf, Refusal } from "../rpc/errors.ts";
import { managedHome } from "../users/folder-name.ts";
import { confine } from "./confine.ts";
import { resetHome } from "./homes/home.ts";
import { mirrorOwnHome } from "./homes/own-home.ts";
import { withStandIns } from "./model-keys/stand-ins.ts";
import { PROXY_PORT, withProxy } from "./network.ts";
import { fillPlaceholders, type ListenerAddress } from "./placeholders.ts";
import type { LaunchSpec } from "./spec.ts";
import { variablesOf } from "./variables.ts";

/** An open environment with an agent's files in place, and the command that starts the agent there. */
export interface Launch {
  environment: Environment;
  /** What it was opened from. */
  spec: EnvironmentSpec;
  command: string[];
  temp: string;
  /** For the operator's log: how it is less confined than usual. */
  warning?: string;
  /** Once the environment is closed, removes the temp folder and saves a login that the agent has renewed. */
  dispose(): Promise<void>;
}

/** The listener that is its way out. */
interface Egress {
  address: ListenerAddress;
  listener: { accept(connection: Connection): void };
}

/** Prepares a home, variables and a view of the files for one user's agent, and opens an environment with them. */
export async function launch(backend: Backend, wanted: LaunchSpec, egress?: Egress): Promise<Launch> {
  const { user, dataDir, hosts } = wanted;
  const listener = egress?.address;
  const home = managedHome(dataDir, user.name, wanted.agent.name);
  const agent = fillPlaceholders(wanted.agent, user, home, listener);
  // With no sandbox nothing would keep an agent from the real settings, and a keychain's login may depend on their place.
  const own = user.lone && backend.name !== "off" && agent.home.own !== "off" ? agent.home.own : undefined;
  const temp = await backend.makeTemp();
  let stopMirror: (() => Promise<void>) | undefined;
  const dispose = async () => {
    await stopMirror?.();
    await removeTree(temp).catch(ignore);
  };
  try {
    if (own) stopMirror = await mirrorOwnHome(agent, own, { home, workspace: user.workspace });
    const given = {
      ...own?.env,
      ...variablesOf(agent, { HOME: user.lone ? homedir() : home, TMPDIR: temp }),
    };
    const { env, files: settings } = withStandIns({ env: given, files: agent.home.files }, listener);
    const program = findProgram(agent.command, env.PATH ?? "");
    if (!program) {
      throw new Error(
        `${agent.command} is not installed, or is not executable. ` +
          `Install it, or set agents.${agent.name}.command to its path.`,
      );
    }
    await mkdir(user.workspace, { recursive: true });
    await resetHome(home, { ...agent.home, files: settings });
    const cwd = agent.cwd ?? (await realpath(user.workspace));
    if (!locate(cwd)?.isFolder) throw new Error(`${cwd} is not a folder. Mend agents.${agent.name}.cwd.`);

    const plan = { ...wanted, agent, program, cwd, env, home, temp, listener };
    const { files, variables, warning } = await confine(plan, backend);
    const spec: EnvironmentSpec = {
      files,
      cwd,
      variables,
      limits: agent.limits,
      lastsUntil: "first program",
      owner: dataDir,
      ...(egress && hosts && { ports: [PROXY_PORT], variables: withProxy(variables, hosts) }),
    };
    const environment = await backend.open(spec, {
      onConnection: (_port, connection) => egress?.listener.accept(connection),
    });
    return { environment, spec, command: [program, ...agent.args], temp, warning, dispose };
  } catch (error) {
    await dispose();
    throw new Refusal("agent_exited", `The agent "${agent.name}" cannot start: ${messageOf(error)}`);
  }
}
