import { Command } from "commander";
import { type AgentCheck, checkAgents, type RepositoryCheck } from "../src/check.ts";
import type { AgentConfig } from "../src/config/agent-schema.ts";
import { warningsOnTriggers } from "../src/config/forge-checks.ts";
import { loadConfig } from "../src/config/load.ts";
import type { Config } from "../src/config/schema.ts";
import { messageOf } from "../src/rpc/errors.ts";
import { faultsInPrices } from "../src/usage/price-check.ts";
import { plain, seconds, tableOf } from "./terminal.ts";

const PULL_INTERVAL = 1000;

export const checkCommand = new Command("check")
  .description("check the config, start each agent once, and say how to mend what does not work")
  .option("--config <file>", "the YAML config (default: ./gateway.yaml, if it exists)")
  .action(check);

async function check({ config: file }: { config?: string }): Promise<void> {
  const config = loadConfig({ file });
  const { sandbox, warnings, agents, repositories } = await checkAgents(config, pullPrinter());
  const faults = agents.flatMap(({ agent, fault }) => (fault === undefined ? [] : `${agent}: ${fault}`));
  faults.push(...repositories.flatMap(faultsOf));
  faults.push(...(await faultsInPrices(config.prices)));
  for (const { agent, prices } of agents) {
    if (prices?.fault) faults.push(`${agent}: ${prices.fault}`);
    if (prices?.warning) warnings.push(`${agent}: ${prices.warning}`);
  }
  warnings.push(...warningsOnTriggers(config));
  const databaseFault = config.database && (await faultOfDatabase(config.database));
  if (databaseFault) faults.push(`database: ${databaseFault}`);
  const repositoryRows = repositories.map(({ name, fault, forge, agents }) => [
    name,
    fault || forge?.faults.length
      ? "FAILS"
      : forge
        ? `readable, and writes as @${forge.account}`
        : "readable",
    agents.map(({ agent, fault }) => `${agent} ${fault ? "FAILS" : "starts"}`).join(", "),
  ]);
  const repositoryHead = [
    "REPOSITORY",
    "STATE",
    repositoryRows.some((row) => row[2]) ? "IN ITS ENVIRONMENT" : "",
  ];
  const keyLines = agents.flatMap(({ agent, keys = [] }) => keys.map((line) => `${agent}: ${line}`));
  // What there is to mend comes first, the worst at the top.
  const sections = [
    ...faults.map((fault) => fault.replaceAll("\n", "\n  ")),
    ...warnings.map((warning) => `WARNING: ${warning}`),
    `config:  ${config.file ?? "none, so the defaults"}\nsandbox: ${sandbox}`,
    tableOf([["AGENT", "STATE", "START", "PROGRAM", "MODE", "MODEL", "RESTORES BY"], ...agents.map(rowOf)]),
    repositories.length > 0 ? tableOf([repositoryHead, ...repositoryRows]) : "",
    section("Model keys:", keyLines),
    describeNetwork(config, agents),
    ...[...config.agents.values()].map(describeUnasked),
  ];
  // Much of this is what the agents said.
  console.log(plain(sections.filter(Boolean).join("\n\n")));
  if (faults.length > 0) process.exitCode = 1;
}

/** A fault that several agents have, such as a missing image, is told once. */
function faultsOf({ name, fault, forge, agents }: RepositoryCheck): string[] {
  const faults = new Set([fault, ...(forge?.faults ?? []), ...agents.map((agent) => agent.fault)]);
  return [...faults].flatMap((each) => (each ? `repository ${name}: ${each}` : []));
}

/** On stderr, so that the report stays apart. */
function pullPrinter(): (repository: string | undefined, line: string) => void {
  let printedAt = 0;
  return (repository, line) => {
    if (Date.now() - printedAt < PULL_INTERVAL) return;
    printedAt = Date.now();
    console.error(plain(`Pulling the image${repository ? ` for ${repository}` : ""}: ${line}`));
  };
}

async function faultOfDatabase(url: string): Promise<string | undefined> {
  const { ping } = await import("../src/store/postgres/database.ts");
  return ping(url).then(() => undefined, messageOf);
}

function describeNetwork({ policy }: Config, agents: AgentCheck[]): string {
  const lines = agents.map(({ agent, loginHosts = [] }) => {
    if (policy.network === "open")
      return `${agent}: NOT enforced, so it reaches all that this machine can. Set policy.network.`;
    const free = loginHosts.length > 0 ? `; its login reaches ${loginHosts.join(", ")} with no rule` : "";
    return `${agent}: enforced (policy.network: ${policy.network})${free}`;
  });
  return section("Network:", lines);
}

function describeUnasked({ name, unasked }: AgentConfig): string {
  const lines = Object.entries(unasked).flatMap(([kind, what]) => (what ? `${kind}: ${what}` : []));
  return section(`No rule holds for what ${name} does without asking:`, lines);
}

/** Empty when it has no lines. */
function section(heading: string, lines: string[]): string {
  return lines.length > 0 ? [heading, ...lines].join("\n  ") : "";
}

function rowOf({ agent, fault, startMs = 0, program, mode, model, restore }: AgentCheck): string[] {
  if (fault !== undefined) return [agent, "FAILS"];
  return [agent, "works", seconds(startMs), program, mode, model, restore].map((cell) => String(cell || "-"));
}
