import type { AgentConfig } from "../config/agent-schema.ts";
import { packageRoot } from "../package.ts";
import { folderName } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";

/** The agent with `{node}`, `{package}`, `{home}` and `{user}` filled in for one user. */
export function fillPlaceholders(agent: AgentConfig, user: User, home: string): AgentConfig {
  const values = { node: process.execPath, package: packageRoot, home, user: folderName(user.name) };
  const fill = (text: string) =>
    text.replace(/\{(node|package|home|user)\}/g, (_, name: keyof typeof values) => values[name]);
  return {
    ...agent,
    command: fill(agent.command),
    args: agent.args.map(fill),
    cwd: agent.cwd && fill(agent.cwd),
    env: Object.fromEntries(Object.entries(agent.env).map(([name, value]) => [name, fill(value)])),
    sandbox: { read: agent.sandbox.read.map(fill), write: agent.sandbox.write.map(fill) },
  };
}
