import type { AgentConfig } from "../config/agent-schema.ts";
import type { Connection } from "../environments/environment.ts";
import { type ModelRoute, modelRoutesOf } from "../launch/model-keys/model-routes.ts";
import { PROXY_PORT } from "../launch/network.ts";
import type { ListenerAddress } from "../launch/placeholders.ts";
import type { LaunchSpec } from "../launch/spec.ts";
import type { HostActor } from "../policy/hosts.ts";
import type { Share, Shares } from "../users/shares.ts";
import type { User } from "../users/user.ts";
import { ForwardProxy } from "./forward-proxy.ts";
import { ForwardedPorts } from "./forwarded-ports.ts";
import type { CallingSession, NetworkContext } from "./host-gate.ts";
import { Listener, type Services } from "./listener.ts";
import { McpProxy } from "./mcp-proxy.ts";
import { type ModelContext, ModelProxy } from "./model-proxy.ts";
import { type GitOrigin, gitService } from "./origin.ts";

/** A worker's listener, and what the worker must be told to use it. */
export interface Egress {
  listener: Listener;
  address: ListenerAddress;
  model?: ModelProxy;
  /** Takes a connection to one of the ports of the worker's own loopback. */
  accept(port: number, connection: Connection): void;
  close(): void;
}

type Network = Pick<LaunchSpec, "hosts" | "task">;

export type EgressContext = ModelContext & NetworkContext;

/** Undefined for a worker that has no use for a listener. */
export async function openEgress(caller: CallingWorker, context: EgressContext): Promise<Egress | undefined> {
  const { agent, user, share, spec } = caller;
  const modelRoutes = modelRoutesOf(agent, user, context.config);
  const model = modelRoutes.length > 0 ? new ModelProxy(modelRoutes, caller, context) : undefined;
  const { mcpServers = {} } = agent;
  const mcp = Object.values(mcpServers).some(({ url }) => url) ? new McpProxy(mcpServers, share) : undefined;
  const git = spec.repositories.length > 0 ? gitService(() => caller.origins) : undefined;
  if (!model && !mcp && !git && !spec.hosts) return undefined;
  const dialer = { ...hostActorOf(agent, user, modelRoutes), share, session: () => caller.callingSession };
  const proxy = new ForwardProxy(context, dialer);
  return { ...(await listen(share, spec, { model, mcp, git }, proxy, modelRoutes)), model };
}

/** The way out for a checkout's `setup` or `verify`. The same rules decide as for a worker, and there is nobody to ask. */
export function egressForCommand(
  context: NetworkContext & { shares: Shares },
  { user, agent, sessionId, origin }: { user: User; agent: string; sessionId: string; origin: GitOrigin },
  network: Network,
): Promise<Egress> {
  const share = context.shares.of(user.name);
  const dialer = { user: user.name, agent, share, session: () => ({ id: sessionId }) };
  return listen(share, network, { git: gitService(() => [origin]) }, new ForwardProxy(context, dialer), []);
}

/** On an isolated network, the environment brings the connections. Elsewhere, they come on the gateway's own loopback. */
async function listen(
  share: Share,
  { hosts, task }: Network,
  services: Services,
  proxy: ForwardProxy,
  modelRoutes: ModelRoute[],
): Promise<Egress> {
  const listener = new Listener(share, { ...services, forward: hosts && proxy });
  const forwarded = task && new ForwardedPorts(task, proxy);
  const accept = (port: number, connection: Connection) =>
    port === PROXY_PORT ? listener.accept(connection) : forwarded?.accept(port, connection, listener.sockets);
  const close = () => {
    listener.close();
    forwarded?.release();
  };
  try {
    // `acp-gateway check` may run beside a gateway that has these ports.
    if (!hosts && !task?.isEmpty) await forwarded?.listen(share);
    const port = hosts ? PROXY_PORT : await listener.listen();
    return { listener, address: { port, key: listener.key, modelRoutes }, accept, close };
  } catch (error) {
    close();
    throw error;
  }
}

/** A worker whose model calls are proxied has no need of its provider's hosts, where any key could store files. */
export function hostActorOf(agent: AgentConfig, user: User, modelRoutes: ModelRoute[]): HostActor {
  const isProxied = modelRoutes.some(({ isUnused }) => !isUnused);
  return { user: user.name, agent: agent.name, loginHosts: isProxied ? [] : agent.signIn.hosts };
}

/** The worker that a listener serves. */
export interface CallingWorker {
  readonly agent: AgentConfig;
  readonly user: User;
  readonly spec: Network & Pick<LaunchSpec, "repositories">;
  readonly share: Share;
  /** The sessions that are on it now. */
  readonly sessionIds: string[];
  /** Those of its sessions' checkouts. */
  readonly origins: GitOrigin[];
  /** The one that a connection is taken to be for, since a connection does not say. */
  readonly callingSession: CallingSession | undefined;
}
