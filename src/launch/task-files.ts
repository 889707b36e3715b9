import { statSync } from "node:fs";
import path from "node:path";
import { attempt } from "../async/slices.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { isInside, locate, realPath } from "../files/real-path.ts";
import { packageRoot } from "../package.ts";
import { inOwnHome } from "./homes/home.ts";
import type { LaunchUser } from "./spec.ts";
import { CERTIFICATES } from "./variables.ts";

/**
 * Whether an agent cannot run without its user's workspace. Its tasks then see all of that, and not only the parts that
 * it needs: another session could replace such a part with a link to any folder.
 */
export function needsWorkspace(
  agent: AgentConfig,
  { workspace, lone }: LaunchUser,
  { program, env }: { program?: string; env: Record<string, string> },
): boolean {
  const { args, cwd, sandbox, home, credentials } = agent;
  const inArgs = args.map((arg) => path.resolve(cwd ?? workspace, arg.replace(/^--[\w-]+=/, "")));
  const inVariables = [...CERTIFICATES, ...credentials].flatMap((name) => env[name] ?? []);
  const files = [...inArgs, ...inVariables].filter(
    (file) => path.isAbsolute(file) && attempt(() => statSync(file).isFile()),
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
  return named.flat().some((name) => {
    const steps = [name, realPath(name) ?? name, ...(locate(name)?.links ?? []).map((link) => link.path)];
    return steps.some((step) => isInside(root, step) || isInside(workspace, step));
  });
}
