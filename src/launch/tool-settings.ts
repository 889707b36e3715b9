import { writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import { absolute } from "../config/resolve.ts";
import { locate } from "../files/real-path.ts";
import { readSmallFile } from "../files/small-file.ts";
import type { Tools, ToolsPlan } from "./tools.ts";

const MAX_BYTES = 1024 * 1024;

/** Settings in a lone user's home, each with the variable by which its tool can be sent to a copy. */
const SETTINGS: { file: string; variable?: string }[] = [
  { file: ".npmrc", variable: "npm_config_userconfig" },
  { file: ".pip/pip.conf", variable: "PIP_CONFIG_FILE" },
  { file: ".config/pip/pip.conf", variable: "PIP_CONFIG_FILE" },
  { file: ".cargo/config.toml" },
  { file: ".tool-versions" },
];

const CREDENTIAL_KEY = /token|passw|secret|_auth|extraheader|^credential\.|(\bkey|apikey|pass)$/i;
const CERTIFICATES = /^(?:cafile|cert)\s*=\s*(~?\/.+)/gm;
const URL_LOGIN = /(?<=https?:\/\/)[^/@\s]+@/g;

/** Without their settings, a lone user's tools would quietly use the public registries in place of theirs. */
export async function toolSettings({ folder, trust, isGranted }: ToolsPlan): Promise<Tools> {
  const tools: Tools = { env: {}, read: [] };
  for (const { file, variable } of SETTINGS) {
    const original = path.join(homedir(), file);
    const place = locate(original);
    if (!place || !trust.isFixed(place)) continue;
    const text = readSmallFile(place.path, MAX_BYTES)?.toString();
    if (text === undefined) continue;
    tools.read.push(...[...text.matchAll(CERTIFICATES)].map(([, name = ""]) => absolute(name.trim(), "/")));
    if (isGranted(original)) continue;
    const harmless = withoutCredentials(text);
    if (variable) {
      const copy = path.join(folder, path.basename(file));
      await writeFile(copy, harmless);
      tools.env[variable] = copy;
    } else if (harmless === text) {
      tools.read.push(original);
    }
  }
  return tools;
}

export function holdsCredential(key: string, value: string): boolean {
  return CREDENTIAL_KEY.test(key) || `${key} ${value}`.search(URL_LOGIN) >= 0;
}

function withoutCredentials(text: string): string {
  // A value such as ${NPM_TOKEN} holds nothing: the agent's config decides whether it is set.
  const setsCredential = (line: string) =>
    !/^[^=]*=\s*"?\$\{\w+\}"?\s*$/.test(line) &&
    [...line.matchAll(/([^\s=]+)\s*=/g)].some(([, key = ""]) => CREDENTIAL_KEY.test(key));
  const lines = text.replace(URL_LOGIN, "").split("\n");
  return lines.filter((line) => !setsCredential(line)).join("\n");
}
