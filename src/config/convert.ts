import { type ParseError, parse, printParseErrorCode } from "jsonc-parser";
import { isObject } from "../rpc/message.ts";
import { type AgentConfig, isRefusedMode } from "./agent-schema.ts";
import { ConfigError } from "./error.ts";
import { isFixedValue, presets, presetsAsWritten, runsProgramOf } from "./presets.ts";
import { readText, type Section } from "./source.ts";

const TIMES = new Map<string, [section: string, key: string]>([
  ["staleTimeoutMs", ["timeouts", "stale"]],
  ["stallTimeoutMs", ["timeouts", "stall"]],
  ["healthCheckIntervalMs", ["timeouts", "sweep"]],
  ["interruptGraceMs", ["timeouts", "cancel"]],
  ["circuitBreakerResetMs", ["breaker", "reset"]],
]);

/**
 * Converts the `agent_servers` of Zed's settings, or of pi's ACP config, into a config. `dropped` has each key that
 * was left out, with the reason where there is one to give.
 */
export function convertSettings(file: string): { config: Section; dropped: string[] } {
  const { agent_servers: servers, ...settings } = readSettings(file);
  const dropped: string[] = [];
  const agents = new Map<string, Section>();
  const names = new Map<unknown, string>();
  for (const [title, server] of Object.entries(isObject(servers) ? servers : {})) {
    const agent = convertAgent(isObject(server) ? server : {}, title, dropped);
    if (!agent) continue;
    const name = freeName(title, agents);
    agents.set(name, agent);
    names.set(title, name);
  }
  if (agents.size === 0) {
    throw new ConfigError(
      [`${file}: No agent under "agent_servers" can be converted.`, ...dropped].join("\n"),
    );
  }

  const config: Section = { defaultAgent: undefined, agents: Object.fromEntries(agents) };
  const set = (section: string, key: string, value: unknown) => {
    config[section] = { ...(config[section] as Section), [key]: value };
  };
  for (const [key, value] of Object.entries(settings)) {
    const time = TIMES.get(key);
    const number = Number(value);
    if (key === "defaultAgent" && names.has(value)) config.defaultAgent = names.get(value);
    else if (key === "circuitBreakerMaxFailures" && number > 0) set("breaker", "failures", number);
    else if (time && number > 0) set(...time, number % 1000 === 0 ? `${number / 1000}s` : `${number}ms`);
    else dropped.push(key);
  }
  return { config, dropped };
}

function readSettings(file: string): Section {
  const text = readText(file);
  const errors: ParseError[] = [];
  // These files have no variables, so a `${` in them is meant as it stands.
  const escaped = text.replaceAll("${", () => "$${");
  const settings: unknown = parse(escaped, errors, { allowTrailingComma: true });
  if (!errors[0]) return isObject(settings) ? settings : {};
  const line = escaped.slice(0, errors[0].offset).split("\n").length;
  throw new ConfigError(`${file}:${line}: Not valid JSON (${printParseErrorCode(errors[0].error)}).`);
}

function convertAgent(server: Section, title: string, dropped: string[]): Section | undefined {
  const {
    type: _,
    command,
    args,
    env,
    cwd,
    default_model,
    default_mode,
    default_config_options,
    ...rest
  } = server;
  const { model, mode, ...options } = isObject(default_config_options) ? default_config_options : {};
  const words = [args ?? []].flat().map(String);
  const preset = presets(process.env).find((known) => isPreset(known, title, command, words));
  const drop = (what: string) => void dropped.push(`agent_servers.${title}${what}`);
  if (!command && !preset) return drop(": it has no command, and no preset matches it");

  for (const key of Object.keys(rest)) drop(`.${key}`);
  for (const key of Object.keys(options)) drop(`.default_config_options.${key}`);
  const defaultMode = default_mode ?? mode;
  const unsafe = isRefusedMode(preset, defaultMode);
  if (unsafe) drop(`: its default mode ${defaultMode} skips asking, so it needs allowModes`);
  const ownArgs = words.length > 0 ? args : undefined;

  return {
    preset: preset?.name,
    command: command && command !== preset?.command ? command : undefined,
    args: preset ? argsWith(preset, words, Boolean(command)) : ownArgs,
    cwd: cwd ?? undefined,
    env: Object.keys(env ?? {}).length > 0 ? env : undefined,
    defaultModel: default_model ?? model ?? undefined,
    defaultMode: unsafe ? undefined : (defaultMode ?? undefined),
  };
}

function isPreset(preset: AgentConfig, title: string, command: unknown, args: string[]): boolean {
  // An agent that the editor installs itself has only a name, such as `<preset>` or `<preset>-acp`.
  if (!command) return title.toLowerCase().split(/\W/)[0] === preset.name;
  return runsProgramOf(preset, String(command), args);
}

/** A preset's arguments do more than start ACP, and a list in the config replaces them. So they are kept in it. */
function argsWith(preset: AgentConfig, words: string[], hasCommand: boolean): string[] | undefined {
  if (words.every((word) => preset.args.includes(word))) return undefined;
  // With no command, the arguments are extra ones for the agent that the editor installs.
  if (!hasCommand) return [...preset.args, ...words];
  const written = presetsAsWritten().find(({ name }) => name === preset.name)?.args ?? [];
  return [...words, ...written.filter((arg) => isFixedValue(arg) && !words.includes(arg))];
}

function freeName(title: string, taken: Map<string, unknown>): string {
  const stem =
    title
      .toLowerCase()
      .match(/[a-z0-9]+/g)
      ?.join("-") ?? "agent";
  let name = stem;
  for (let number = 2; taken.has(name); number++) name = `${stem}-${number}`;
  return name;
}
