import type { AddressInfo } from "node:net";
import { hostname } from "node:os";
import { Deferred } from "../src/async/waiting.ts";
import type { Config } from "../src/config/schema.ts";
import { keepWorkersFrom } from "../src/egress/addresses.ts";
import { Gateway } from "../src/gateway.ts";
import { Reloads } from "../src/reloads.ts";
import { isLoopback } from "./access.ts";
import { buildApp } from "./app.ts";

export interface StartOptions {
  /** Serve an address other than loopback although no token is configured. */
  allowUnauthenticated?: boolean;
}

export interface Server {
  url: string;
  gateway: Gateway;
  reloads: Reloads;
  /** Drains, then stops. A second call stops waiting for running turns. */
  close(): Promise<void>;
}

/** `readConfig` is called now, and again at each reload. */
export async function listen(
  readConfig: () => Config,
  { allowUnauthenticated }: StartOptions = {},
): Promise<Server> {
  const config = readConfig();
  const { host, port, auth } = config;
  if (auth.tokens.length === 0 && !auth.oidc && !isLoopback(host) && !allowUnauthenticated) {
    throw new Error(
      `With no token, anyone who can reach ${host} could run programs here. Set ACP_GATEWAY_TOKEN or ` +
        "auth.tokens, or pass --allow-unauthenticated.",
    );
  }
  const gateway = await Gateway.start(config);
  const reloads = new Reloads(() => gateway.reload(readConfig()), gateway.logger, gateway.audit);
  const app = buildApp(gateway, reloads);
  keepWorkersFrom(app.server);
  const boundPort = () => (app.server.address() as AddressInfo).port;
  const skipWait = new Deferred();
  let closing: Promise<void> | undefined;
  const close = () => {
    if (closing) skipWait.resolve();
    closing ??= (async () => {
      await gateway.drain(skipWait.promise);
      await app.close();
      await gateway.closeDatabase();
    })();
    return closing;
  };
  try {
    await app.listen({ host, port, backlog: 4096 });
    await gateway.cluster?.advertise(boundPort());
  } catch (error) {
    await close();
    if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    throw new Error(
      `Port ${port} on ${host} is in use. Stop what is using it, or choose another with --port.`,
    );
  }
  const urlOn = (name: string) => `http://${name.includes(":") ? `[${name}]` : name}:${boundPort()}`;
  gateway.onListening(urlOn(["0.0.0.0", "::"].includes(host) ? hostname() : host));
  return { url: urlOn(host), gateway, reloads, close };
}
