import { homedir } from "node:os";
import { join, resolve } from "node:path";
import envPaths from "env-paths";
import type { AgentConfig } from "./agent-schema.ts";
import { isLocalPath } from "./repository-schema.ts";
import type { Config, Settings } from "./schema.ts";
import { mapValues } from "./source.ts";
import type { Files } from "./variables.ts";

/** Fills in the defaults that depend on other keys, and makes paths absolute from `folder`. */
export function resolveConfig(settings: Settings, { folder, read, secrets }: Files): Config {
  const { auth, dataDir, workspace } = settings;
  const instructions = settings.instructions?.replaceAll("\r\n", "\n").trim();
  const servers = mapValues(settings.mcpServers, (server) =>
    server.command?.includes("/") ? { ...server, command: absolute(server.command, folder) } : server,
  );
  const house = {
    ...(instructions && { instructions }),
    ...(Object.keys(servers).length > 0 && { mcpServers: servers }),
  };
  const agents = Object.entries(settings.agents).map(([name, agent]) =>
    resolveAgent({ ...agent, ...house, name }, folder),
  );
  const withWorkspace = <User extends { workspace?: string }>(user: User): User =>
    user.workspace === undefined ? user : { ...user, workspace: absolute(user.workspace, folder) };

  return {
    ...settings,
    secretFiles: [...read],
    envSecrets: secrets,
    dataDir: dataDir ? absolute(dataDir, folder) : stateFolder(),
    workspace: workspace
      ? absolute(workspace, folder)
      : resolve(hasSeveralUsers(settings) ? "workspaces/{user}" : "."),
    database: settings.database || undefined,
    defaultAgent: settings.defaultAgent ?? agents[0]?.name ?? "",
    agents: new Map(agents.map((agent) => [agent.name, agent])),
    policy: {
      ...settings.policy,
      network: settings.policy.network ?? defaultNetwork(settings),
      // A shell skips the rules on commands, which a lone user has written for the agent alone.
      shell: settings.policy.shell ?? !hasSeveralUsers(settings),
    },
    repositories: mapValues(settings.repositories, (repository) =>
      isLocalPath(repository.url) ? { ...repository, url: absolute(repository.url, folder) } : repository,
    ),
    auth: {
      ...auth,
      tokens: auth.tokens.map(withWorkspace),
      oidc: auth.oidc && withWorkspace(auth.oidc),
    },
  };
}

export function hasSeveralUsers({ auth }: Pick<Config, "auth">): boolean {
  return auth.oidc !== undefined || new Set(auth.tokens.map(({ name }) => name)).size > 1;
}

/** A link to the console's page, as that follows `#/`. `address` is where the gateway listens. */
export function consoleUrl({ publicUrl }: Config, address: string | undefined, page: string): string {
  return `${(publicUrl ?? address ?? "").replace(/\/+$/, "")}/ui/#/${page}`;
}

export function absolute(path: string, folder: string): string {
  return /^~(\/|$)/.test(path) ? join(homedir(), path.slice(1)) : resolve(folder, path);
}

/** On the machine's own network, one user's agent would reach the servers that another's has started. */
function defaultNetwork(settings: Settings): Config["policy"]["network"] {
  // Only a sandbox can give a worker a network of its own.
  return hasSeveralUsers(settings) && settings.sandbox !== "off" ? "allow" : "open";
}

function resolveAgent(agent: AgentConfig, folder: string): AgentConfig {
  // These placeholders become absolute paths at launch.
  const place = (path: string) => (/^\{(node|package|home)\}/.test(path) ? path : absolute(path, folder));
  return {
    ...agent,
    command: agent.command.includes("/") ? place(agent.command) : agent.command,
    cwd: agent.cwd === undefined ? undefined : place(agent.cwd),
    sandbox: { ...agent.sandbox, read: agent.sandbox.read.map(place), write: agent.sandbox.write.map(place) },
  };
}

function stateFolder(): string {
  // On Linux, env-paths calls the XDG state folder `log`. Other systems keep state with data.
  const { log, data } = envPaths("acp-gateway", { suffix: "" });
  return process.platform === "linux" ? log : data;
}
