import { mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { durationText } from "../../client/wording.ts";
import { Deadline, ignore } from "../async/waiting.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Backend, Connection, Environment, EnvironmentSpec } from "../environments/environment.ts";
import { removeTree } from "../environments/run.ts";
import { findProgram } from "../files/programs.ts";
import { locate } from "../files/real-path.ts";
import { messageOf, Refusal } from "../rpc/errors.ts";
import { managedHome } from "../users/folder-name.ts";
import { confine, type WorkerPlan } from "./confine.ts";
import { resetHome } from "./homes/home.ts";
import { mirrorOwnHome } from "./homes/own-home.ts";
import { downloadCaches } from "./homes/task-home.ts";
import { limitsOf } from "./limits.ts";
import { withStandIns } from "./model-keys/stand-ins.ts";
import { PROXY_PORT, withProxy } from "./network.ts";
import { fillPlaceholders, type ListenerAddress } from "./placeholders.ts";
import { BASE_PATH, interpreterFor, searchPathOf } from "./search-path.ts";
import type { LaunchSpec } from "./spec.ts";
import { neededInWorkspace } from "./task-files.ts";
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
  accept(port: number, connection: Connection): void;
}

export interface LaunchOptions {
  /** The environment is for this script of the task's repository, and not for an agent. */
  script?: { name: "setup" | "verify"; variables?: Record<string, string> };
  /** For opening the environment, which may pull an image. In milliseconds. */
  timeout?: number;
  signal?: AbortSignal;
  onPull?(line: string): void;
}

/** Prepares a home, variables and a view of the files for one user's agent, and opens an environment with them. */
export async function launch(
  backend: Backend,
  wanted: LaunchSpec,
  egress?: Egress,
  options: LaunchOptions = {},
): Promise<Launch> {
  const { user, dataDir, task } = wanted;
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
  let isRepositorysFault = options.script !== undefined;
  try {
    if (own) stopMirror = await mirrorOwnHome(agent, own, { home, workspace: user.workspace });
    const plan = await prepare(backend, { ...wanted, agent, home, temp, listener }, own?.env, options);
    const { files, variables, warning } = await confine(plan, backend);
    const spec = specFor(plan, { files, variables }, options);
    isRepositorysFault = true;
    const environment = await open(backend, spec, egress, options);
    return { environment, spec, command: commandOf(plan, backend), temp, warning, dispose };
  } catch (error) {
    await dispose();
    options.signal?.throwIfAborted();
    const reason = messageOf(error);
    throw task && isRepositorysFault
      ? new Refusal("checkout_failed", `The environment of "${task.repository}" cannot be opened: ${reason}`)
      : new Refusal("agent_exited", `The agent "${agent.name}" cannot start: ${reason}`);
  }
}

/** Works out its variables and folders, and puts its settings in its home. */
async function prepare(
  { runsImages }: Backend,
  worker: LaunchSpec & Pick<WorkerPlan, "home" | "temp" | "listener">,
  toOwnHome: Record<string, string> | undefined,
  { script }: LaunchOptions,
): Promise<WorkerPlan> {
  const { agent, user, task, home, temp, listener } = worker;
  const folders = { HOME: user.lone ? homedir() : home, TMPDIR: temp };
  const usual = { ...toOwnHome, ...variablesOf(agent, folders, runsImages) };
  const { HOME: usualHome = home, PATH: agentPath = "" } = usual;
  const basePath = runsImages ? BASE_PATH : agentPath;
  const HOME = task?.home ?? usualHome;
  // A script's managed home is shared between tasks. Beside a task's own, it serves only for the downloads of `setup`.
  const hasCaches = script?.name === "setup" && task?.home !== undefined;
  const given = {
    ...usual,
    ...(hasCaches && downloadCaches(home, { checkout: task.folder, temp })),
    ...(task && { ...task.env, ACP_GATEWAY_REPOSITORY: task.repository }),
    ...script?.variables,
    HOME,
    PATH: task ? searchPathOf(task, basePath, HOME) : basePath,
  };
  const { env, files: settings } = withStandIns({ env: given, files: agent.home.files }, listener);
  const program = runsImages && script ? undefined : programOf(agent, agentPath, runsImages);
  await mkdir(user.workspace, { recursive: true });
  await resetHome(home, { ...agent.home, files: settings });

  const needed = task && neededInWorkspace(agent, user, { program, env });
  const checkout = needed ? undefined : task?.folder;
  if (agent.cwd && !locate(agent.cwd)?.isFolder)
    throw new Error(`${agent.cwd} is not a folder. Mend agents.${agent.name}.cwd.`);
  const cwd = agent.cwd ?? checkout ?? (await realpath(user.workspace));
  const homes = task?.home ? [task.home, ...(script && !hasCaches ? [] : [home])] : [home];
  return { ...worker, program, agentPath, cwd, checkout, needed, env, homes, usualHome };
}

/** Undefined where the image must have it. */
function programOf(
  { command, name }: AgentConfig,
  searchPath: string,
  runsImages: boolean,
): string | undefined {
  const program = findProgram(command, searchPath);
  if (program || runsImages) return program;
  throw new Error(
    `${command} is not installed, or is not executable. Install it, or set agents.${name}.command to its path.`,
  );
}

function commandOf({ agent, program, agentPath, task }: WorkerPlan, { runsImages }: Backend): string[] {
  // A backend that runs images does this for every agent, with the interpreter that it has brought.
  const interpreter = program && task && !runsImages ? interpreterFor(program, agentPath) : [];
  return [...interpreter, program ?? agent.command, ...agent.args];
}

function specFor(
  plan: WorkerPlan,
  { files, variables }: Pick<EnvironmentSpec, "files" | "variables">,
  { script }: LaunchOptions,
): EnvironmentSpec {
  const { cwd, task, hosts, listener, dataDir } = plan;
  const ports = [PROXY_PORT, ...Object.keys(task?.forward ?? {}).map(Number)];
  const runsStart = task?.start !== undefined && script?.name !== "setup";
  return {
    files,
    cwd,
    variables,
    image: task?.image,
    limits: limitsOf(plan),
    // Nothing joins a lone script.
    lastsUntil: runsStart ? "closed" : script ? undefined : "first program",
    owner: dataDir,
    ...(listener && hosts && { ports, variables: withProxy(variables, hosts) }),
  };
}

async function open(
  backend: Backend,
  spec: EnvironmentSpec,
  egress: Egress | undefined,
  { timeout = Number.POSITIVE_INFINITY, signal, onPull }: LaunchOptions,
): Promise<Environment> {
  const tooSlow = () =>
    new Error(`It took more than ${durationText(timeout)}. Try again, or raise timeouts.checkout.`);
  using deadline = new Deadline(timeout, tooSlow, signal);
  deadline.signal.throwIfAborted();
  const hooks = { onConnection: egress?.accept, onProgress: onPull, signal: deadline.signal };
  return await backend.open(spec, hooks).catch((error: unknown) => {
    throw deadline.signal.reason ?? error;
  });
}
