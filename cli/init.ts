import { existsSync, writeFileSync } from "node:fs";
import { Command } from "commander";
import { stringify } from "yaml";
import { convertSettings } from "../src/config/convert.ts";
import { ConfigError } from "../src/config/error.ts";
import { configFrom, DEFAULT_FILE } from "../src/config/load.ts";
import { installedPresets, presetNames } from "../src/config/presets.ts";
import { missingProtections } from "../src/config/protections.ts";
import { chooseBackend } from "../src/environments/backends.ts";
import { oneLine } from "./terminal.ts";

const HEADER = "# Every key is optional. `acp-gateway check` tries this file and each of its agents.\n";

interface Draft {
  text: string;
  dropped?: string[];
  warnings?: string[];
}

export const initCommand = new Command("init")
  .description("write a config file")
  .argument("[file]", "the file to write", DEFAULT_FILE)
  .option("--from <file>", "convert the agent_servers of Zed's or pi's settings")
  .action(async (file: string, { from }: { from?: string }) => {
    if (existsSync(file)) throw new ConfigError(`${file} exists already. Move it, or name another file.`);
    const { text, dropped = [], warnings = [] }: Draft = from ? converted(from) : { text: await starter() };
    // Only its owner may read it, since tokens and keys end up in it.
    writeFileSync(file, `${HEADER}\n${text}`, { flag: "wx", mode: 0o600 });
    if (dropped.length > 0) console.log(["Left out:", ...dropped.map(oneLine)].join("\n  "));
    for (const warning of warnings) console.log(`WARNING: ${warning}`);
    console.log(`Wrote ${file}. Next: acp-gateway check${file === DEFAULT_FILE ? "" : ` --config ${file}`}`);
  });

function converted(from: string): Draft {
  const { config, dropped } = convertSettings(from);
  try {
    const warnings = missingProtections(configFrom(config));
    return { text: stringify(config, { lineWidth: 0 }), dropped, warnings };
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    throw new ConfigError(`${from} converts to a config that would not load:\n${error.message}`);
  }
}

async function starter(): Promise<string> {
  const installed = installedPresets(process.env);
  const missing = presetNames().filter((name) => !installed.includes(name));
  const agents = [
    ...installed.map((name) => `  ${name}: { preset: ${name} }`),
    ...missing.map((name) => `  # ${name}: { preset: ${name} } # not installed here`),
  ];
  // Where it cannot be enforced, as on macOS, the gateway would refuse to start.
  const network = await chooseBackend("auto", "ask").then(
    () => "network: ask # the same for a host that an agent connects to; open enforces nothing",
    () => "# network: ask # the same for a host that an agent connects to; this machine cannot enforce it",
  );
  return `port: 2468

# The first agent is the default.
agents:
${agents.join("\n")}
  # mine: { command: ./my-agent, args: [--acp] }

# Where agents may work. Default: the folder that the gateway starts in.
# workspace: ./projects

# With no token, only this machine can connect.
# host: 0.0.0.0
# auth:
#   tokens:
#     - { name: ops, token: "\${OPS_TOKEN}", admin: true }
#     - { name: ci, token: "\${CI_TOKEN}", budget: { usd: 50, per: week } }

policy:
  default: ask # what happens to a tool call that no rule matches: allow, ask or deny
  ${network}
  # rules:
  #   - { kind: execute, command: "npm test*", action: allow }
  #   - { host: "*.packages.example.com", action: allow }
`;
}
