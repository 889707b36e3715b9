import { isDeepStrictEqual } from "node:util";
import { isObject } from "../rpc/message.ts";
import { type AgentConfig, isRefusedMode } from "./agent-schema.ts";
import { isFixedValue, presetsAsWritten, runsProgramOf } from "./presets.ts";
import type { Config } from "./schema.ts";

/** A warning for each agent that lacks some or all of what a preset does to make it ask. */
export function missingProtections({ agents }: Pick<Config, "agents">): string[] {
  const presets = presetsAsWritten();
  const warnings: string[] = [];
  const unknown: string[] = [];
  for (const agent of agents.values()) {
    const preset = presets.find(({ name }) => name === agent.preset);
    const fitting = presets.find((each) => runsProgramOf(each, agent.command, agent.args));
    const key = `agents.${agent.name}`;
    if (preset) {
      const losses = lossesOf(agent, preset);
      if (losses.length === 0) continue;
      warnings.push(
        `${key} undoes a part of the preset ${preset.name}, so it may act without asking or being audited: ` +
          `${losses.join("; ")}.`,
      );
    } else if (fitting) {
      warnings.push(
        `${key} runs ${fitting.command} with none of its preset's protections, so it may act without asking ` +
          `or being audited. Add "preset: ${fitting.name}".`,
      );
    } else {
      unknown.push(agent.name);
    }
  }
  if (unknown.length === 0) return warnings;
  return [
    ...warnings,
    `No preset protects ${unknown.join(", ")}. The policy sees only what such an agent chooses to ask about, ` +
      "and its modes that skip asking are refused only if its unsafeModes lists them.",
  ];
}

/** Names keys and the preset's own values, and never the agent's, which may be secrets. */
function lossesOf(agent: AgentConfig, preset: AgentConfig): string[] {
  // A preset with no `defaultMode` is a bundled demonstration agent, which has no protections to lose.
  if (!preset.defaultMode) return [];
  const args = preset.args.filter((arg) => isFixedValue(arg) && !hasArg(agent.args, arg));
  const changed = [
    ...changesIn(preset.env, agent.env, "env"),
    ...changesIn(preset.sessionMeta, agent.sessionMeta, "sessionMeta"),
    ...changesIn(preset.home.files, agent.home.files, "home.files"),
  ];
  const movesHome = new RegExp(`^(HOME|${preset.name}\\w*(?<!CACHE)_(HOME|CONFIG_DIR))$`, "i");
  const homes = [...Object.keys(agent.env), ...agent.inheritEnv].filter((name) => movesHome.test(name));
  const startsUnsafe = !agent.defaultMode || isRefusedMode({ ...agent, allowModes: [] }, agent.defaultMode);
  return [
    ...(args.length > 0 ? [`args lacks ${args.join(" ")}`] : []),
    ...changed.map((key) => `${key} is changed`),
    ...homes.map((name) => `${name} leads it away from the settings in its home`),
    ...(preset.refusedFiles.length > agent.refusedFiles.length ? ["refusedFiles is changed"] : []),
    ...(startsUnsafe ? ["defaultMode is not a mode that asks"] : []),
  ];
}

/** Also as two words, `--flag value`. */
function hasArg(args: string[], arg: string): boolean {
  return args.some((word, index) => word === arg || `${word}=${args[index + 1]}` === arg);
}

function changesIn(preset: unknown, own: unknown, key: string): string[] {
  if (isObject(preset) && isObject(own)) {
    return Object.keys(preset).flatMap((name) => changesIn(preset[name], own[name], `${key}.${name}`));
  }
  return isFixedValue(preset) && !isDeepStrictEqual(preset, own) ? [key] : [];
}
