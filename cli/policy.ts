import { Command, Option } from "commander";
import type { AgentConfig } from "../src/config/agent-schema.ts";
import { ConfigError, suggest } from "../src/config/error.ts";
import { hostOf, parseHost } from "../src/config/host.ts";
import { loadConfig } from "../src/config/load.ts";
import { toolKind } from "../src/config/policy-schema.ts";
import type { Config } from "../src/config/schema.ts";
import { hostActorOf } from "../src/egress/egress.ts";
import { modelRoutesOf } from "../src/launch/model-keys/model-routes.ts";
import { decideHost } from "../src/policy/hosts.ts";
import { Policy } from "../src/policy/policy.ts";
import type { Ruling } from "../src/policy/rules.ts";
import type { ToolKind, ToolUse } from "../src/policy/tool-use.ts";
import type { User } from "../src/users/user.ts";
import { Users } from "../src/users/users.ts";

interface ExplainOptions {
  config?: string;
  kind?: ToolKind;
  path?: string[];
  command?: string;
  host?: string;
  agent?: string;
  user?: string;
}

const EXAMPLES = `
Examples:
  acp-gateway policy explain --command "npm test; rm -rf ~"
  acp-gateway policy explain --kind edit --path src/app.ts --user ci
  acp-gateway policy explain --host git.example.com:8443`;

export const policyCommand = new Command("policy").description("try the permission policy");
policyCommand
  .command("explain")
  .description("show which rule decides a tool call or a connection")
  .option("-c, --config <file>", "the config file")
  .addOption(new Option("--kind <kind>", "the kind of tool").choices(toolKind.options))
  .option("--path <paths...>", "the files that it touches, from the workspace")
  .option("--command <line>", "the command that it runs; implies --kind execute")
  .addOption(
    new Option("--host <host>", "the host or URL that a worker connects to (default port: 443)").conflicts([
      "kind",
      "path",
      "command",
    ]),
  )
  .option("--agent <name>", "the agent (default: defaultAgent)")
  .option("--user <name>", "the user (default: the only one)")
  .addHelpText("after", EXAMPLES)
  .action(explain);

function explain(options: ExplainOptions, command: Command): void {
  const kind = options.kind ?? (options.command === undefined ? undefined : "execute");
  if (!kind && options.host === undefined)
    command.error("Describe the call with --kind, --command or --host.");

  const config = loadConfig({ file: options.config });
  const agent = options.agent ?? config.defaultAgent;
  const settings = config.agents.get(agent);
  if (!settings) {
    throw new ConfigError(`There is no agent "${agent}". ${suggest(agent, [...config.agents.keys()])}`);
  }
  const user = chooseUser(config, options.user);
  if (kind)
    explainCall(config, settings, user, { kind, paths: options.path ?? [], command: options.command });
  else explainHost(config, settings, user, options.host ?? "");
}

function explainCall(config: Config, { name: agent, unasked }: AgentConfig, user: User, call: ToolUse): void {
  const { name, workspace, lone } = user;
  const decide = (each: ToolUse) =>
    Policy.of(config).decide({ user: name, agent, lone, workspace, cwd: workspace }, each);

  console.log(describe(config, decide(call)));
  for (const path of call.paths.length > 1 ? call.paths : []) {
    console.log(`  ${path}: ${describe(config, decide({ ...call, paths: [path] }))}`);
  }
  const unruled = unasked[call.kind];
  if (unruled) console.log(`No rule holds for what ${agent} does without asking: ${unruled}`);
}

/** It looks no name up, so it says what else must hold. */
function explainHost(config: Config, agent: AgentConfig, user: User, text: string): void {
  const host =
    text.includes("://") && URL.canParse(text)
      ? hostOf(new URL(text))
      : (parseHost(text) ?? parseHost(`${text}:443`));
  if (!host) throw new ConfigError("Give --host a name such as example.com or example.com:8443, or a URL.");
  const ruling = decideHost(config, hostActorOf(agent, user, modelRoutesOf(agent, user, config)), host);
  console.log(describe(config, ruling));
  if (config.policy.network === "open") console.log("policy.network is open, so no rule is enforced.");
  else if (ruling.action !== "deny" && !ruling.isSpelledOut)
    console.log("No rule spells this host out, so it is refused unless all its addresses are public.");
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

function describe(config: Config, { action, rule }: Ruling): string {
  const written = config.policy.rules.find((_, index) => rule === `policy.rules[${index}]`);
  return written ? `${action}: ${rule} ${JSON.stringify(written)}` : `${action}: ${rule}`;
}
