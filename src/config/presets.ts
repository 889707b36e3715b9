import { readdirSync, readFileSync } from "node:fs";
import { basename, isAbsolute, join, parse } from "node:path";
import { findProgram } from "../files/programs.ts";
import { packageRoot } from "../package.ts";
import { isObject } from "../rpc/message.ts";
import { type AgentConfig, agentSchema } from "./agent-schema.ts";
import { type Problem, suggest } from "./error.ts";
import { mapValues, readSource, type Section } from "./source.ts";
import { substitute } from "./variables.ts";

const FOLDER = join(packageRoot, "agents");

// Adding one entry to these must not drop the preset's, which keep the agent safe and signed in.
const LISTS_THAT_ADD_UP = [
  "unsafeModes",
  "unsafeConfigOptions",
  "blockedCommands",
  "hiddenOptions",
  "passMeta",
  "processMethods",
  "inheritEnv",
  "credentials",
  "sandbox.read",
  "sandbox.write",
  "home.remove",
  "home.login",
  "home.loginReadOnly",
  "home.own.settings",
  "home.own.logins",
  "home.readable",
];

export function presetNames(): string[] {
  const files = readdirSync(FOLDER).filter((file) => file.endsWith(".yaml"));
  return files.map((file) => basename(file, ".yaml")).sort();
}

/** Each preset by its name, as it stands with no keys of the user's. */
export function presets(env: NodeJS.ProcessEnv): AgentConfig[] {
  return presetNames().map((name) => ({
    ...agentSchema.parse(substitute(readPreset(name), env, [], [])),
    name,
  }));
}

/** The same, with their variables left in. */
export function presetsAsWritten(): AgentConfig[] {
  return presetNames().map((name) => ({ ...agentSchema.parse(readPreset(name)), name }));
}

/** A preset's value that holds a `${…}` is the operator's to choose. Any other may be one of its protections. */
export function isFixedValue(value: unknown): boolean {
  return typeof value !== "string" || !value.includes("${");
}

/** Whether a command starts a preset's program: itself, or through a runner such as `npx` or `node`. */
export function runsProgramOf(preset: AgentConfig, command: string, args: string[]): boolean {
  const program = basename(preset.command);
  const isProgram = (file: string) => parse(file).name === program;
  const isItsPackage = (word: string) =>
    /(?:^|\/|npm:)@[\w-]+\/([\w-]+)/.exec(word)?.[1]?.startsWith(program);
  return (
    isProgram(command) || args.some((word) => isItsPackage(word) || (isAbsolute(word) && isProgram(word)))
  );
}

/** The presets that can run here. Those that ship inside the package come last, since they are only demonstrations. */
export function installedPresets(env: NodeJS.ProcessEnv): string[] {
  const all = presets(env);
  // The first becomes the default agent, so a new preset must not get ahead of the older ones by its name.
  const order: string[] = JSON.parse(readFileSync(join(FOLDER, "order.json"), "utf8"));
  const rank = (name: string) => (order.includes(name) ? order.indexOf(name) : order.length);
  const onPath = all
    .filter(({ command }) => findProgram(command, env.PATH ?? process.env.PATH ?? ""))
    .sort((a, b) => rank(a.name) - rank(b.name));
  const bundled = all.filter(({ command }) => command === "{node}");
  return [...onPath, ...bundled].map(({ name }) => name);
}

/** Lays each agent's own keys over its preset. With no agents, every installed preset is one. */
export function applyPresets(agents: unknown, env: NodeJS.ProcessEnv, problems: Problem[]): unknown {
  const listed = agents ?? {};
  if (!isObject(listed)) return listed;
  const known = presetNames();
  const wanted: Section =
    Object.keys(listed).length > 0
      ? listed
      : Object.fromEntries(installedPresets(env).map((name) => [name, {}]));

  return mapValues(wanted, (value, name) => {
    const agent = value ?? {};
    if (!isObject(agent) || (agent.preset === undefined && agent.command !== undefined)) return agent;
    const preset = String(agent.preset ?? name);
    if (known.includes(preset)) {
      return merge(substitute(readPreset(preset), env, problems, ["agents", name]), { ...agent, preset }, []);
    }
    const fix = suggest(preset, known);
    problems.push(
      agent.preset === undefined
        ? { path: ["agents", name], message: `Give this agent a command, or a preset. ${fix}` }
        : { path: ["agents", name, "preset"], message: `There is no preset "${preset}". ${fix}` },
    );
    // Without some command, the schema would report the same mistake again as a missing key.
    return { command: preset, ...agent };
  });
}

function readPreset(name: string): Section {
  return readSource(join(FOLDER, `${name}.yaml`)).data as Section;
}

function merge(preset: unknown, own: unknown, path: string[]): unknown {
  if (own === undefined || (own === null && typeof preset === "object")) return preset;
  if (isObject(preset) && isObject(own)) {
    return { ...preset, ...mapValues(own, (value, key) => merge(preset[key], value, [...path, key])) };
  }
  const addsUp = Array.isArray(preset) && Array.isArray(own) && LISTS_THAT_ADD_UP.includes(path.join("."));
  // The agent's own entries stay first, so that an error finds their lines.
  return addsUp ? [...own, ...preset.filter((entry) => !own.includes(entry))] : own;
}
