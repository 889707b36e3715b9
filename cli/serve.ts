import { Command } from "commander";
import { listen, type Server } from "../routes/start.ts";
import { ignore } from "../src/async/waiting.ts";
import { loadConfig } from "../src/config/load.ts";
import { reportFault } from "../src/faults.ts";

interface Flags {
  config?: string;
  port?: string;
  host?: string;
  allowUnauthenticated?: boolean;
}

export const serveCommand = new Command("serve")
  .description("run the gateway")
  .option("--config <file>", "the YAML config (default: ./gateway.yaml, if it exists)")
  .option("--port <number>", "the port to listen on (default: 2468)")
  .option("--host <address>", "the address to listen on (default: 127.0.0.1)")
  .option("--allow-unauthenticated", "serve an address other than loopback with no token")
  .action(serve);

async function serve({ config: file, port, host, allowUnauthenticated }: Flags): Promise<void> {
  const server = await listen(() => loadConfig({ file, port, host }), { allowUnauthenticated });
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => void shutDown(server));
  process.on("SIGHUP", () => void server.reloads.run().catch(ignore));
  // Work that failed with nobody waiting for it is one user's loss, and no reason to end everyone's turns.
  process.on("unhandledRejection", reportFault);
  // A closed terminal or log pipe must not take the sessions down with it.
  for (const output of [process.stdout, process.stderr]) output.on("error", () => {});

  const { config, launcher, users, logger } = server.gateway;
  const agents = [...config.agents.keys()].map((name) =>
    name === config.defaultAgent ? `${name} (default)` : name,
  );
  console.log(
    [
      `acp-gateway is listening on ${server.url}`,
      `  agents:  ${agents.join(", ")}`,
      `  access:  ${users.open ? "no token needed" : "by bearer token"}`,
      `  sandbox: ${launcher.sandbox}`,
    ].join("\n"),
  );
  for (const warning of launcher.warnings) logger.warn(warning);
}

async function shutDown({ gateway, close }: Server): Promise<void> {
  gateway.logger.info(
    gateway.draining ? "stopping now" : "shutting down; running turns may finish (signal again to stop now)",
  );
  await close();
  process.exit(0);
}
