#!/usr/bin/env node
import { Command } from "commander";
import { version } from "../src/package.ts";
import { messageOf } from "../src/rpc/errors.ts";

/** Loaded on demand, so that a small command does not wait for the whole server to load. */
const COMMANDS: Record<string, () => Promise<Command>> = {
  serve: async () => (await import("./serve.ts")).serveCommand,
  check: async () => (await import("./check.ts")).checkCommand,
  init: async () => (await import("./init.ts")).initCommand,
  run: async () => (await import("./run.ts")).runCommand,
  runs: async () => (await import("./runs.ts")).runsCommand,
  schedules: async () => (await import("./schedules.ts")).schedulesCommand,
  diff: async () => (await import("./diff.ts")).diffCommand,
  undo: async () => (await import("./undo.ts")).undoCommand,
  push: async () => (await import("./push.ts")).pushCommand,
  pr: async () => (await import("./pr.ts")).prCommand,
  forward: async () => (await import("./forward.ts")).forwardCommand,
  shell: async () => (await import("./shell.ts")).shellCommand,
  status: async () => (await import("./status.ts")).statusCommand,
  usage: async () => (await import("./usage.ts")).usageCommand,
  connect: async () => (await import("./connect.ts")).connectCommand,
  token: async () => (await import("./token.ts")).tokenCommand,
  erase: async () => (await import("./erase.ts")).eraseCommand,
  reload: async () => (await import("./reload.ts")).reloadCommand,
  backup: async () => (await import("./backup.ts")).backupCommand,
  migrate: async () => (await import("./migrate.ts")).migrateCommand,
  policy: async () => (await import("./policy.ts")).policyCommand,
  "mock-agent": async () => (await import("./mock-agent.ts")).mockAgentCommand,
};

const program = new Command("acp-gateway")
  .description("One HTTP server that hosts many coding agents over the Agent Client Protocol")
  .version(version);
const named = Object.entries(COMMANDS).filter(([name]) => name === process.argv[2]);
// Help and "did you mean" need all of them.
const needsNone = ["--version", "-V"].includes(String(process.argv[2]));
for (const [, load] of named.length > 0 || needsNone ? named : Object.entries(COMMANDS))
  program.addCommand(await load());

try {
  await program.parseAsync();
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
