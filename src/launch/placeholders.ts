import { randomUUID } from "node:crypto";
import type { AgentConfig } from "../config/agent-schema.ts";
import { packageRoot } from "../package.ts";
import { folderName } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";
import { MCP_COMMAND, mcpServersOf } from "./house-rules.ts";
import type { ModelRoute } from "./model-keys/model-routes.ts";

/** How a worker reaches its listener in the gateway: a port of 127.0.0.1, and the key that it must show. */
export interface ListenerAddress {
  port: number;
  key: string;
  modelRoutes: ModelRoute[];
}

export const modelUrlOf = ({ port }: ListenerAddress) => `http://127.0.0.1:${port}`;

/** What a worker holds in place of the key of one of its routes. */
export const standInKey = (listenerKey: string, route: number) => `${listenerKey}-${route}`;

/** The agent with its placeholders, such as `{home}`, filled in for one worker. */
export function fillPlaceholders(
  agent: AgentConfig,
  user: Pick<User, "name">,
  home: string,
  listener?: ListenerAddress,
): AgentConfig {
  const values = new Map([
    ["{node}", process.execPath],
    ["{package}", packageRoot],
    ["{home}", home],
    ["{user}", folderName(user.name)],
    ["{random}", randomUUID()],
    ["{instructions}", agent.instructions ?? ""],
    ["{mcpServers}", JSON.stringify(mcpServersOf(agent, listener))],
    ["{mcpCommand}", agent.mcpServers ? MCP_COMMAND : ""],
  ]);
  if (listener) values.set("{modelUrl}", modelUrlOf(listener)).set("{modelKey}", standInKey(listener.key, 0));
  const fill = (text: string) => text.replace(/\{\w+\}/g, (name) => values.get(name) ?? name);
  const fillAll = <T>(data: T): T =>
    JSON.parse(JSON.stringify(data), (_key, value) => (typeof value === "string" ? fill(value) : value));
  return {
    ...agent,
    command: fill(agent.command),
    args: agent.args.map(fill),
    cwd: agent.cwd && fill(agent.cwd),
    env: fillAll(agent.env),
    signIn: { ...agent.signIn, env: fillAll(agent.signIn.env) },
    home: { ...agent.home, files: fillAll(agent.home.files), own: agent.home.own && fillAll(agent.home.own) },
    sandbox: { read: agent.sandbox.read.map(fill), write: agent.sandbox.write.map(fill) },
  };
}
