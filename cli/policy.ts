import { Command, Option } from "commander";
import { toolKind } from "../src/config/access-schema.ts";
import { ConfigError, suggest } from "../src/config/error.ts";
import { loadConfig } from "../src/config/load.ts";
import type { Config } from "../src/config/schema.ts";
import type { Call, ToolKind } from "../src/policy/call.ts";
import { Policy, type Verdict } from "../src/policy/policy.ts";
import type { User } from "../src/users/user.ts";
import { Users } from "../src/users/users.ts";

interface ExplainOptions {
  config?: string;
  kind?: ToolKind;
  path?: string[];
  command?: string;
  agent?: string;
  user?: string;
}

const EXAMPLES = `
Examples:
  acp-gateway policy explain --command "npm test; rm -rf ~"
  acp-gateway policy explain --kind edit --path src/app.ts --user ci`;

export function policyCommand(): Command {
  const explainCommand = new Command("explain")
    .description("show which rule decides a tool call")
    .option("-c, --config <file>", "the config file")
    .addOption(new Option("--kind <kind>", "the kind of tool").choices(toolKind.options))
    .option("--path <paths...>", "the files that it touches, from the workspace")
    .option("--command <line>", "the command that it runs; implies --kind execute")
    .option("--agent <name>", "the agent (default: defaultAgent)")
    .option("--user <name>", "the user (default: the only one)")
    .addHelpText("after", EXAMPLES)
    .action(explain);
  return new Command("policy").description("try the permission policy").addCommand(explainCommand);
}

function explain(options: ExplainOptions, command: Command): void {
  const kind = options.kind ?? (options.command === undefined ? undefined : "execute");
  if (!kind) command.error("Describe the call with --kind or --command.");
  if (kind !== "execute" && options.command !== undefined) command.error("--command needs --kind execute.");

  const config = loadConfig({ file: options.config });
  const agent = options.agent ?? config.defaultAgent;
  if (!config.agents.has(agent)) {
    throw new ConfigError(`There is no agent "${agent}". ${suggest(agent, [...config.agents.keys()])}`);
  }
  const { name: user, workspace } = chooseUser(config, options.user);
  const call: Call = { kind, paths: options.path ?? [], command: options.command };
  const decide = (each: Call) => Policy.of(config).decide({ user, agent, workspace, cwd: workspace }, each);

  console.log(describe(config, decide(call)));
  if (call.paths.length < 2) return;
  for (const path of call.paths) {
    console.log(`  ${path}: ${describe(config, decide({ ...call, paths: [path] }))}`);
  }
}

function chooseUser(config: Config, name: string | undefined): User {
  const users = new Users(config);
  const user = name === undefined ? users.lone : users.peek(name);
  if (user) return user;
  const names = config.auth.tokens.map((each) => each.name);
  if (users.open) names.push("local");
  if (config.auth.oidc) names.push("oidc:<subject>");
  throw new ConfigError(`Name a user with --user. ${suggest(name ?? "", names)}`);
}

function describe(config: Config, { action, rule }: Verdict): string {
  const written = config.policy.rules.find((_, index) => rule === `policy.rules[${index}]`);
  return written ? `${action}: ${rule} ${JSON.stringify(written)}` : `${action}: ${rule}`;
}
