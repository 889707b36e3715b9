#!/usr/bin/env node
import { Command } from "commander";
import { version } from "../src/package.ts";
import { messageOf } from "../src/rpc/errors.ts";

/** Loaded on demand, so that a small command does not wait for the whole server to load. */
const COMMANDS: Record<string, () => Promise<Command>> = {
  serve: async () => (await import("./serve.ts")).serveCommand(),
  check: async () => (await import("./check.ts")).checkCommand(),
  init: async () => (await import("./init.ts")).initCommand(),
  run: async () => (await import("./run.ts")).runCommand(),
  status: async () => (await import("./status.ts")).statusCommand(),
  connect: async () => (await import("./connect.ts")).connectCommand(),
  backup: async () => (await import("./backup.ts")).backupCommand(),
  migrate: async () => (await import("./migrate.ts")).migrateCommand(),
  policy: async () => (await import("./policy.ts")).policyCommand(),
  "mock-agent": async () => (await import("./mock-agent.ts")).mockAgentCommand(),
};

const program = new Command("acp-gateway")
  .description("One HTTP server that hosts many coding agents over the Agent Client Protocol")
  .version(version);
const named = Object.entries(COMMANDS).filter(([name]) => name === process.argv[2]);
for (const [, load] of named.length > 0 ? named : Object.entries(COMMANDS)) program.addCommand(await load());

try {
  await program.parseAsync();
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
