import { existsSync } from "node:fs";
import { mkdir, realpath } from "node:fs/promises";
import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Backend, Command, Files } from "../environments/environment.ts";
import { findProgram, searchFolders } from "../files/programs.ts";
import { isInside } from "../files/real-path.ts";
import { trustOf } from "../files/trust.ts";
import { secretMatcher } from "../policy/sensitive.ts";
import { fitMasksToGit, inspector } from "./git/masks.ts";
import { linkedRepository } from "./git/repository.ts";
import { inOwnHome } from "./homes/home.ts";
import { linkUsualHome } from "./homes/task-home.ts";
import { findMasks } from "./masks.ts";
import type { ListenerAddress } from "./placeholders.ts";
import { scriptOf } from "./script.ts";
import type { LaunchSpec } from "./spec.ts";
import { toolsFor } from "./tools.ts";
import { CERTIFICATES } from "./variables.ts";

export interface WorkerPlan extends LaunchSpec {
  /** Absent where it is the image's. */
  program?: string;
  /** Where the agent's own program and interpreter are looked for, on the gateway's machine. */
  agentPath: string;
  cwd: string;
  /** Present if it sees only this part of the workspace. */
  checkout?: string;
  /** Why a task sees all of the workspace: the agent needs this path there. */
  needed?: string;
  env: Record<string, string>;
  /** The managed home. */
  home: string;
  /** Those of the managed home and the task's that it sees. */
  homes: string[];
  /** The HOME that it would have if the task had none. */
  usualHome: string;
  temp: string;
  listener?: ListenerAddress;
}

interface Confinement {
  files?: Files;
  /** The worker's, with those that its tools need. */
  variables: Record<string, string>;
  warning?: string;
}

/** Has a worker see only its own files, and what its tools need. */
export async function confine(worker: WorkerPlan, backend: Backend): Promise<Confinement> {
  const { agent, user, task, checkout, homes, temp, workspaceRoots } = worker;
  const confined = backend.name !== "off";
  const own = [...(checkout ? [] : [user.workspace]), ...homes, temp];
  // The user's other sessions write there, whether or not this one sees it.
  const writtenByAgents = [user.workspace, worker.home, ...own];
  const write = [...agent.sandbox.write, ...(user.lone && confined ? await loginOf(agent) : [])];
  const read = [...agent.sandbox.read, ...(user.lone ? agent.home.loginReadOnly.map(inOwnHome) : [])];
  const repository =
    user.lone && confined && !checkout && (await linkedRepository(user.workspace, trustOf({ own, write })));
  if (repository) write.push(repository);

  const granted = [...own, ...write, ...read];
  const isGranted = (file: string) => granted.some((folder) => isInside(folder, file));
  const folder = path.join(temp, ".settings");
  const trust = trustOf(confined ? { own: writtenByAgents, write } : { own: [], write: [] });
  const tools = await toolsFor({ ...worker, folder, confined, trust, isGranted });
  const variables = { ...worker.env, ...tools.env };
  if (task?.home) await linkHome(task.home, worker, [...write, ...read, ...tools.read]);
  if (!confined) return { variables };

  // Only what exists can be hidden, and another user may arrive while this worker runs.
  for (const folder of workspaceRoots) await mkdir(folder, { recursive: true }).catch(() => {});
  const files = {
    own,
    swappable: checkout,
    write,
    read,
    command: commandOf(worker, backend),
    tools: [...tools.read, ...(worker.program ? [] : filesInVariables(worker))],
    hide: [...worker.hidden, ...workspaceRoots],
    temp,
  };
  // What a checkout holds is in the repository, or was put there for the task.
  if (checkout) return { files, variables };
  const masked = backend.canMask ? await masksFor({ ...worker, env: variables }, backend, files) : undefined;
  const seesAll =
    worker.needed && `This task sees the whole workspace, since its agent needs ${worker.needed}.`;
  return {
    files: { ...files, masks: masked?.masks },
    variables,
    warning: [seesAll, ...(masked?.warnings ?? [])].filter(Boolean).join(" ") || undefined,
  };
}

async function masksFor({ user, env, task, masks: patterns }: WorkerPlan, backend: Backend, files: Files) {
  const workspace = await realpath(user.workspace);
  const isSecret = secretMatcher(patterns);
  const found = await findMasks(workspace, (file) => isSecret(workspace, file));
  const masks = found.files.map((file) => ({ path: file }));
  const config = env.GIT_CONFIG_GLOBAL;
  const mayHaveGit = backend.runsImages || findProgram("git", env.PATH ?? "");
  if (!config || !mayHaveGit) return { masks, warnings: [found.warning] };

  const place = { workspace, folder: path.dirname(config), config };
  const inspect = inspector(backend, { ...files, masks }, env, task?.image);
  const fitted = await fitMasksToGit(found.files, place, inspect).catch(() => ({
    masks,
    warning: `Git did not say which secret files in ${workspace} it tracks, so it may fail on their masks.`,
  }));
  return { masks: fitted.masks, warnings: [found.warning, fitted.warning] };
}

function linkHome(
  taskHome: string,
  { agent, home, usualHome, env }: WorkerPlan,
  granted: string[],
): Promise<void> {
  // A version manager's shims look for it under HOME.
  const managers = searchFolders(env.PATH ?? "")
    .filter((folder) => path.basename(folder) === "shims")
    .map((folder) => path.dirname(folder));
  const isReal = usualHome !== home;
  return linkUsualHome(taskHome, agent, {
    folder: usualHome,
    isReal,
    granted: isReal ? [...granted, ...managers] : [],
  });
}

function commandOf(worker: WorkerPlan, { runsImages }: Backend): Command | undefined {
  const { agent, task, program, cwd, env, agentPath } = worker;
  if (!program) return undefined;
  const start = task?.start === undefined || runsImages ? [] : scriptOf(task.start, false).interpreter;
  // Paths on the command line, also as `--flag=path`.
  const args = [...agent.args, ...start].map((arg) => path.resolve(cwd, arg.replace(/^--[\w-]+=/, "")));
  const searchPath = task && !runsImages ? [agentPath, env.PATH].join(path.delimiter) : agentPath;
  return { program, cwd, files: [...args, ...filesInVariables(worker)], searchPath };
}

/** Certificates and keys. */
function filesInVariables({ agent, env }: WorkerPlan): string[] {
  const values = [...CERTIFICATES, ...agent.credentials].flatMap((name) => env[name] ?? []);
  return values.filter((value) => path.isAbsolute(value));
}

async function loginOf(agent: AgentConfig): Promise<string[]> {
  const paths = agent.home.login.map(inOwnHome);
  // Only what exists can be granted, and an agent that has never run must be able to keep its sessions.
  for (const folder of paths.filter((name) => !path.extname(name) && !existsSync(name))) {
    await mkdir(folder, { recursive: true, mode: 0o700 }).catch(() => {});
  }
  return paths;
}
