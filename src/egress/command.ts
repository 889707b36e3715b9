import { PROXY_PORT } from "../launch/network.ts";
import type { Shares } from "../users/shares.ts";
import type { User } from "../users/user.ts";
import type { Egress } from "./egress.ts";
import { ForwardProxy } from "./forward-proxy.ts";
import type { NetworkContext } from "./host-gate.ts";
import { Listener } from "./listener.ts";
import { type GitOrigin, gitService } from "./origin.ts";

/** The way out for a checkout's `setup` or `verify`. The same rules decide as for a worker, and there is nobody to ask. */
export async function egressForCommand(
  context: NetworkContext & { shares: Shares },
  { user, agent, sessionId, origin }: { user: User; agent: string; sessionId: string; origin: GitOrigin },
  isIsolated: boolean,
): Promise<Egress> {
  const share = context.shares.of(user.name);
  const dialer = { user: user.name, agent, share, session: () => ({ id: sessionId }) };
  const listener = new Listener(share, {
    git: gitService(() => [origin]),
    forward: isIsolated ? new ForwardProxy(context, dialer) : undefined,
  });
  const port = isIsolated ? PROXY_PORT : await listener.listen();
  return { listener, address: { port, key: listener.key, modelRoutes: [] } };
}
