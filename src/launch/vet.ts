import { hasSeveralUsers } from "../config/resolve.ts";
import type { Config } from "../config/schema.ts";
import { prlimitArgs } from "./limits.ts";
import { findSystemProgram } from "./locate.ts";
import { findExposure } from "./private-paths.ts";
import type { Sandbox } from "./sandbox.ts";

/** Throws where this host cannot keep what the config promises, and returns warnings for lesser gaps. */
export function vet(config: Config, sandbox: Sandbox): string[] {
  const limited = [...config.agents.values()].find((agent) => prlimitArgs(agent.limits).length > 0);
  if (limited && !findSystemProgram("prlimit")) {
    throw new Error(
      `The cpu and openFiles keys of agents.${limited.name}.limits need prlimit. ` +
        "Install util-linux, or remove them.",
    );
  }

  const warnings: string[] = [];
  if (sandbox.name === "off") {
    const reasons = sandbox.reasons.join(" ") || 'The config says "sandbox: off".';
    warnings.push(`Agents are NOT confined: they can read and write all that the gateway can. ${reasons}`);
  }
  const exposure = sandbox.name === "bubblewrap" ? undefined : findExposure(config);
  if (exposure) {
    const problem =
      `${exposure}, which only bubblewrap can hide from agents. ` +
      'Move it out, or set "workspace" to another folder.';
    if (hasSeveralUsers(config)) throw new Error(problem);
    if (sandbox.name === "landlock") warnings.push(problem);
  }
  return warnings;
}
