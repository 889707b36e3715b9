import { homedir } from "node:os";
import path from "node:path";
import type { AgentConfig } from "../../config/agent-schema.ts";
import { locate } from "../../files/real-path.ts";
import { readSmallFile } from "../../files/small-file.ts";
import { textOfFile } from "./home.ts";

const MAX_SETTINGS_BYTES = 2 ** 20;

/** The variables that tell an agent which way to sign in, given the rest of its environment. */
export function signInVariables(
  agent: AgentConfig,
  env: Record<string, string>,
  home: string,
): Record<string, string> {
  const { env: ways, unless } = agent.signIn;
  const [, variables] =
    Object.entries(ways).find(([condition]) => holds(condition, (name) => env[name])) ?? [];
  if (!variables) return {};
  const isChosen = unless && new RegExp(unless.matches, "m").test(settingsIn(home, unless.file, agent));
  return isChosen ? {} : variables;
}

/** `NAME`, for any value, or `NAME=value`. */
export function holds(condition: string, read: (name: string) => string | undefined): boolean {
  const [name = "", ...value] = condition.split("=");
  return value.length > 0 ? read(name) === value.join("=") : Boolean(read(name));
}

/** A managed home is about to be reset, so there only the config counts. */
export function settingsIn(home: string, name: string, agent: AgentConfig): string {
  if (home !== homedir()) return textOfFile(name, agent.home.files[name] ?? "");
  // People keep their settings behind links.
  const file = locate(path.join(home, name))?.path;
  return (file && readSmallFile(file, MAX_SETTINGS_BYTES)?.toString()) ?? "";
}
