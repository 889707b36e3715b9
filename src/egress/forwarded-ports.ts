import { once } from "node:events";
import { createServer, type Server } from "node:net";
import { ignore } from "../async/waiting.ts";
import { type Host, parseHost } from "../config/host.ts";
import type { Connection } from "../environments/environment.ts";
import type { TaskSpec } from "../launch/task.ts";
import { logIfFault, messageOf, Refusal } from "../rpc/errors.ts";
import type { Share } from "../users/shares.ts";
import type { ForwardProxy } from "./forward-proxy.ts";
import { Sockets } from "./sockets.ts";

/** A port of the gateway's own loopback. A connection does not say whose it is, so each lasts as long as any holder. */
interface SharedPort {
  server: Server;
  ready: Promise<unknown>;
  sockets: Sockets;
  /** The newest has the latest config, and carries the connections. */
  holders: ForwardedPorts[];
}

const onThisMachine = new Map<number, SharedPort>();

/** The ports of one environment's loopback that its repository's `forward` leads to other hosts. */
export class ForwardedPorts {
  private readonly targets = new Map<number, Host>();

  constructor(
    private readonly task: Pick<TaskSpec, "repository" | "forward">,
    private readonly proxy: ForwardProxy,
  ) {
    for (const [port, target] of Object.entries(task.forward))
      this.targets.set(Number(port), parseHost(target) as Host);
  }

  accept(port: number, connection: Connection, sockets: Sockets): void {
    const target = this.targets.get(port);
    sockets.add(connection.on("error", ignore));
    if (!target || !sockets.claim(connection)) return void connection.destroy();
    this.proxy.carry(connection, target, this.keyOf(port)).catch(logIfFault);
  }

  /** For an environment with no loopback of its own. Call `release` afterwards, also if it throws. */
  async listen(share: Share): Promise<void> {
    for (const [port, target] of this.targets) {
      if (isItself(port, target)) continue;
      const shared = onThisMachine.get(port) ?? listenOn(port, new Sockets(share));
      onThisMachine.set(port, shared);
      shared.holders.push(this);
      await shared.ready.catch((error: unknown) => {
        const fix = `Stop what has that port, or choose another for ${this.keyOf(port)}.`;
        throw new Refusal(
          "checkout_failed",
          `The gateway cannot forward port ${port} (${messageOf(error)}). ${fix}`,
        );
      });
    }
  }

  release(): void {
    for (const [port, shared] of onThisMachine) {
      shared.holders = shared.holders.filter((holder) => holder !== this);
      if (shared.holders.length > 0) continue;
      onThisMachine.delete(port);
      shared.server.close();
      shared.sockets.destroy();
    }
  }

  private keyOf(port: number): string {
    return `repositories.${this.task.repository}.forward.${port}`;
  }
}

function listenOn(port: number, sockets: Sockets): SharedPort {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) =>
    onThisMachine.get(port)?.holders.at(-1)?.accept(port, socket, sockets),
  );
  // A failed accept, as when descriptors run out, must not end the gateway.
  server.on("error", ignore);
  return { server, ready: once(server.listen(port, "127.0.0.1"), "listening"), sockets, holders: [] };
}

/** On the machine's own loopback, such a server is there already. */
function isItself(port: number, target: Host): boolean {
  return target.port === port && ["localhost", "127.0.0.1"].includes(target.name);
}
