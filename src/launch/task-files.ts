import { existsSync } from "node:fs";
import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import { isInside, locate, realPath } from "../files/real-path.ts";
import { packageRoot } from "../package.ts";
import { inOwnHome } from "./homes/home.ts";
import type { LaunchUser } from "./spec.ts";
import { CERTIFICATES } from "./variables.ts";

/**
 * A path in its user's workspace without which an agent cannot run. Its tasks then see all of the workspace, and not only
 * that path: another session could replace it with a link to any folder.
 */
export function neededInWorkspace(
  agent: AgentConfig,
  { workspace, lone }: LaunchUser,
  { program, env }: { program?: string; env: Record<string, string> },
): string | undefined {
  const { args, cwd, sandbox, home, credentials } = agent;
  const inArgs = args
    .map((arg) => arg.replace(/^--[\w-]+=/, ""))
    // A plain word is a subcommand or a value, even if some session has left a file of that name.
    .filter((arg) => arg.includes("/") || /\.[a-z]\w*$/i.test(arg))
    .map((arg) => path.resolve(cwd ?? workspace, arg));
  const inVariables = [...CERTIFICATES, ...credentials].flatMap((name) => env[name] ?? []);
  const files = [...inArgs, ...inVariables].filter(
    (file) => path.isAbsolute(file) && file !== workspace && existsSync(file),
  );
  const logins = lone ? [...home.login, ...home.loginReadOnly].map(inOwnHome) : [];
  const named = [
    program ?? [],
    cwd ?? [],
    packageRoot,
    process.execPath,
    files,
    sandbox.read,
    sandbox.write,
    logins,
  ];
  const root = realPath(workspace) ?? workspace;
  return named.flat().find((name) => {
    const steps = [name, realPath(name) ?? name, ...(locate(name)?.links ?? []).map((link) => link.path)];
    return steps.some((step) => isInside(root, step) || isInside(workspace, step));
  });
}
