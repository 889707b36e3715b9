import { existsSync } from "node:fs";
import { mkdir, realpath } from "node:fs/promises";
import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import type { Prefix, Sandbox } from "../environments/local/sandbox.ts";
import { planView, trustOf, type View } from "../environments/local/view.ts";
import { findProgram } from "../files/programs.ts";
import { isInside } from "../files/real-path.ts";
import { secretMatcher } from "../policy/sensitive.ts";
import type { User } from "../users/user.ts";
import { inspector } from "./git/inspect.ts";
import { fitMasksToGit } from "./git/masks.ts";
import { linkedRepository } from "./git/repository.ts";
import { inOwnHome } from "./homes/home.ts";
import { findMasks } from "./masks.ts";
import type { ListenerAddress } from "./placeholders.ts";
import { gatewayPaths, workspaceRoots } from "./private-paths.ts";
import { toolsFor } from "./tools.ts";
import { CERTIFICATES } from "./variables.ts";

interface WorkerPlan {
  agent: AgentConfig;
  user: User;
  program: string;
  cwd: string;
  env: Record<string, string>;
  home: string;
  temp: string;
  listener?: ListenerAddress;
}

interface Confinement {
  /** What goes before the worker's command. */
  prefix: string[];
  /** The worker's environment, with what its tools need. */
  env: Record<string, string>;
  warning?: string;
}

/** Has a worker see only its own files, and what its tools need. */
export async function confine(worker: WorkerPlan, config: Config, sandbox: Sandbox): Promise<Confinement> {
  const { agent, user, program, cwd, home, temp, listener } = worker;
  const confined = sandbox.name !== "off";
  const own = [user.workspace, home, temp];
  const write = [...agent.sandbox.write, ...(user.lone && confined ? await loginOf(agent) : [])];
  const read = [...agent.sandbox.read, ...(user.lone ? agent.home.loginReadOnly.map(inOwnHome) : [])];
  const repository =
    user.lone && confined && (await linkedRepository(user.workspace, trustOf({ own, write })));
  if (repository) write.push(repository);

  const granted = [...own, ...write, ...read];
  const isGranted = (file: string) => granted.some((folder) => isInside(folder, file));
  const folder = path.join(temp, ".settings");
  const trust = trustOf(confined ? { own, write } : { own: [], write: [] });
  const tools = await toolsFor({ user, env: worker.env, home, folder, confined, trust, isGranted, listener });
  const env = { ...worker.env, ...tools.env };
  if (sandbox.name === "off") return { prefix: [], env };

  const workspaces = workspaceRoots(config);
  // Only what exists can be hidden, and another user may arrive while this worker runs.
  for (const folder of workspaces) await mkdir(folder, { recursive: true }).catch(() => {});
  const view = planView({
    own,
    write,
    read,
    command: { program, cwd, files: namedFiles(worker), searchPath: env.PATH ?? "" },
    tools: tools.read,
    hide: [...gatewayPaths(config), ...workspaces, ...dotenvOf(config, user)],
  });
  if (sandbox.name !== "bubblewrap") return { prefix: sandbox.prefix(view, cwd, temp), env };
  const { masks, warning } = await masksFor({ ...worker, env }, config, sandbox.prefix, view);
  return { prefix: sandbox.prefix({ ...view, masks }, cwd, temp), env, warning };
}

async function masksFor({ user, env }: WorkerPlan, { policy }: Config, prefix: Prefix, view: View) {
  const workspace = await realpath(user.workspace);
  const isSecret = secretMatcher(policy);
  const found = await findMasks(workspace, (file) => isSecret(workspace, file));
  const masks = found.files.map((file) => ({ path: file }));
  const config = env.GIT_CONFIG_GLOBAL;
  if (!config || !findProgram("git", env.PATH ?? "")) return { masks, warning: found.warning };

  const place = { workspace, folder: path.dirname(config), config };
  const fitted = await fitMasksToGit(found.files, place, inspector(prefix, { ...view, masks }, env)).catch(
    () => ({
      masks,
      warning: `Git did not say which secret files in ${workspace} it tracks, so it may fail on their masks.`,
    }),
  );
  return {
    masks: fitted.masks,
    warning: [found.warning, fitted.warning].filter(Boolean).join(" ") || undefined,
  };
}

/** Where the gateway's environment is often kept. In the user's own workspace, the policy decides. */
function dotenvOf(config: Config, user: User): string[] {
  const folders = config.file ? [process.cwd(), path.dirname(config.file)] : [process.cwd()];
  return folders
    .filter((folder) => !isInside(user.workspace, folder))
    .map((folder) => path.join(folder, ".env"));
}

/** Paths on the command line, also as `--flag=path`, and in the variables that hold certificates or keys. */
function namedFiles({ agent, cwd, env }: WorkerPlan): string[] {
  const args = agent.args.map((arg) => path.resolve(cwd, arg.replace(/^--[\w-]+=/, "")));
  const values = [...CERTIFICATES, ...agent.credentials].flatMap((name) => env[name] ?? []);
  return [...args, ...values.filter((value) => path.isAbsolute(value))];
}

async function loginOf(agent: AgentConfig): Promise<string[]> {
  const paths = agent.home.login.map(inOwnHome);
  // Only what exists can be granted, and an agent that has never run must be able to keep its sessions.
  for (const folder of paths.filter((name) => !path.extname(name) && !existsSync(name))) {
    await mkdir(folder, { recursive: true, mode: 0o700 }).catch(() => {});
  }
  return paths;
}
