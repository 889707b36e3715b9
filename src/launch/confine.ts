import { existsSync } from "node:fs";
import { mkdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import { secretMatcher } from "../policy/sensitive.ts";
import type { User } from "../users/user.ts";
import { CERTIFICATES } from "./environment.ts";
import { holds } from "./locate.ts";
import { findMasks } from "./masks.ts";
import { gatewayPaths, workspaceRoots } from "./private-paths.ts";
import type { Sandbox } from "./sandbox.ts";
import { planView } from "./view.ts";

/** Without these, a lone user's agent could not commit in their name. */
const GIT_SETTINGS = [".gitconfig", ".config/git/config", ".config/git/ignore", ".config/git/attributes"];

interface WorkerPlan {
  agent: AgentConfig;
  user: User;
  program: string;
  cwd: string;
  env: Record<string, string>;
  home: string;
  temp: string;
}

/** What goes before a worker's command so that it sees only its own files. */
export async function confine(
  worker: WorkerPlan,
  config: Config,
  sandbox: Sandbox,
): Promise<{ prefix: string[]; warning?: string }> {
  if (sandbox.name === "off") return { prefix: [] };
  const { agent, user, program, cwd, env, home, temp } = worker;
  const masks = sandbox.name === "bubblewrap" ? await masksFor(user, config) : undefined;
  const workspaces = workspaceRoots(config);
  // Only what exists can be hidden, and another user may arrive while this worker runs.
  for (const folder of workspaces) await mkdir(folder, { recursive: true }).catch(() => {});
  const view = planView({
    own: [user.workspace, home, temp],
    write: [...agent.sandbox.write, ...(user.lone ? await loginOf(agent) : [])],
    read: [...agent.sandbox.read, ...(user.lone ? GIT_SETTINGS.map(inOwnHome) : [])],
    command: { program, cwd, files: namedFiles(worker), searchPath: env.PATH ?? "" },
    hide: [...gatewayPaths(config), ...workspaces, ...dotenvOf(config, user)],
  });
  return { prefix: sandbox.prefix({ ...view, masks: masks?.files }, cwd, temp), warning: masks?.warning };
}

async function masksFor(user: User, config: Config) {
  const workspace = await realpath(user.workspace);
  const isSecret = secretMatcher(config.policy);
  return findMasks(workspace, (file) => isSecret(workspace, file));
}

/** Where the gateway's environment is often kept. In the user's own workspace, the policy decides. */
function dotenvOf(config: Config, user: User): string[] {
  const folders = config.file ? [process.cwd(), path.dirname(config.file)] : [process.cwd()];
  return folders
    .filter((folder) => !holds(user.workspace, folder))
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

const inOwnHome = (name: string) => path.join(homedir(), name);
