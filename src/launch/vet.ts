import path from "node:path";
import { missingProtections } from "../config/protections.ts";
import { hasSeveralUsers } from "../config/resolve.ts";
import type { Config } from "../config/schema.ts";
import type { Backend } from "../environments/environment.ts";
import { findSystemProgram } from "../files/programs.ts";
import { isInside } from "../files/real-path.ts";
import { enclosingRepository } from "./git/repository.ts";
import { houseWarnings } from "./house-rules.ts";
import { findExposure } from "./private-paths.ts";

/** Throws where this host cannot keep what the config promises, and returns warnings for lesser gaps. */
export function vet(config: Config, sandbox: Backend, whyOff: string[]): string[] {
  const limited = [...config.agents.values()].find(
    ({ limits }) => limits.cpu !== undefined || limits.openFiles,
  );
  if (limited && !findSystemProgram("prlimit")) {
    throw new Error(
      `The cpu and openFiles keys of agents.${limited.name}.limits need prlimit. ` +
        "Install util-linux, or remove them.",
    );
  }

  const warnings: string[] = [];
  if (sandbox.name === "off") {
    const reasons = whyOff.join(" ") || 'The config says "sandbox: off".';
    warnings.push(`Agents are NOT confined: they can read and write all that the gateway can. ${reasons}`);
  }
  if (hasSeveralUsers(config)) warnings.push(...whereUsersMeet(config, sandbox));
  if (config.policy.network === "open" && config.policy.rules.some((rule) => rule.host)) {
    warnings.push(
      'No rule with a host holds while the network is open. Set "policy.network" to ask, deny or allow.',
    );
  }
  const exposure = sandbox.canMask ? undefined : findExposure(config);
  if (exposure) {
    const problem =
      `${exposure}, which only bubblewrap can hide from agents. ` +
      'Move it out, or set "workspace" to another folder.';
    if (hasSeveralUsers(config)) throw new Error(problem);
    if (sandbox.name === "landlock") warnings.push(problem);
  }
  if (sandbox.name !== "off") warnings.push(...repositoryOutOfSight(config));
  return [...warnings, ...houseWarnings(config), ...missingProtections(config)];
}

/** Each of these is the operator's own choice, since no default leads to it. */
function whereUsersMeet({ policy }: Config, sandbox: Backend): string[] {
  const warnings: string[] = [];
  if (sandbox.name === "landlock") {
    warnings.push(
      "Under Landlock, one user's agent can stop another's programs and the gateway, and change the modes of " +
        'their files. Remove "sandbox: landlock" to use bubblewrap.',
    );
  }
  if (sandbox.name === "kubernetes" && policy.network === "open") {
    warnings.push(
      "On an open network, one user's agent can reach another's pod, unless the cluster enforces the NetworkPolicy. " +
        'Remove "policy.network: open" to have the gateway test that it does.',
    );
  } else if (sandbox.name !== "off" && policy.network === "open") {
    warnings.push(
      "On an open network, one user's agent reaches the servers that another's has started, and so does a verify " +
        'command. Remove "policy.network: open" to give each a loopback of its own.',
    );
  }
  return warnings;
}

/** It is not granted unasked: it holds the history of every folder, and hooks that run outside the sandbox. */
function repositoryOutOfSight(config: Config): string[] {
  if (hasSeveralUsers(config)) return [];
  const workspace = config.auth.tokens[0]?.workspace ?? config.workspace;
  const top = enclosingRepository(workspace);
  if (!top) return [];
  const folder = path.join(top, ".git");
  const grants = [...config.agents.values()].flatMap((agent) => agent.sandbox.write);
  if (grants.some((granted) => isInside(granted, folder))) return [];
  return [
    `The workspace ${workspace} is only a part of the repository ${top}, so git does not work for agents. ` +
      'Set "workspace" to the whole of it, or give an agent ' +
      `sandbox: { read: ${JSON.stringify([top])}, write: ${JSON.stringify([folder])} }`,
  ];
}
