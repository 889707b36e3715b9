import { Command } from "commander";
import { type AgentCheck, checkAgents } from "../src/check.ts";
import { loadConfig } from "../src/config/load.ts";
import { messageOf } from "../src/rpc/errors.ts";
import { plain, seconds, tableOf } from "./terminal.ts";

export function checkCommand(): Command {
  return new Command("check")
    .description("check the config, start each agent once, and say how to mend what does not work")
    .option("--config <file>", "the YAML config (default: ./gateway.yaml, if it exists)")
    .action(check);
}

async function check({ config: file }: { config?: string }): Promise<void> {
  const config = loadConfig({ file });
  const { sandbox, warnings, agents } = await checkAgents(config);
  const faults = agents.flatMap(({ agent, fault }) => (fault === undefined ? [] : `${agent}: ${fault}`));
  const databaseFault = config.database && (await faultOfDatabase(config.database));
  if (databaseFault) faults.push(`database: ${databaseFault}`);
  const sections = [
    `config:  ${config.file ?? "none, so the defaults"}\nsandbox: ${sandbox}`,
    tableOf([["AGENT", "STATE", "START", "PROGRAM", "MODE", "MODEL", "RESTORES BY"], ...agents.map(rowOf)]),
    ...warnings.map((warning) => `WARNING: ${warning}`),
    ...faults.map((fault) => fault.replaceAll("\n", "\n  ")),
  ];
  // Much of this is what the agents said.
  console.log(plain(sections.join("\n\n")));
  if (faults.length > 0) process.exitCode = 1;
}

async function faultOfDatabase(url: string): Promise<string | undefined> {
  const { ping } = await import("../src/store/postgres.ts");
  return ping(url).then(() => undefined, messageOf);
}

function rowOf({ agent, fault, startMs = 0, program, mode, model, restore }: AgentCheck): string[] {
  if (fault !== undefined) return [agent, "FAILS"];
  return [agent, "works", seconds(startMs), program, mode, model, restore].map((cell) => String(cell || "-"));
}
