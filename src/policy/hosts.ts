import { addressIn, type Host, hostOf, matchesHost, parsePattern } from "../config/host.ts";
import type { Config } from "../config/schema.ts";
import type { Params } from "../rpc/message.ts";
import { classOf } from "./addresses.ts";
import { decideMcpServer } from "./mcp.ts";
import type { Ruling } from "./rules.ts";

export const NOT_PUBLIC = "not a public address";

/** Whose connection it is. */
export interface HostActor {
  user: string;
  agent: string;
  /** Patterns for the hosts that the agent needs in order to sign in. */
  loginHosts?: string[];
  /** Those of its session. */
  mcpServers?: Params[];
}

export interface HostRuling extends Ruling {
  /** The config names the host with no wildcard, so its address need not be public. */
  isSpelledOut: boolean;
}

/** Decides a connection by its host's name. What the name resolves to is checked afterwards. */
export function decideHost(config: Config, actor: HostActor, host: Host): HostRuling {
  const { network } = config.policy;
  if (network === "open") return { action: "allow", rule: "policy.network", isSpelledOut: true };
  const matching = [byRules, byMcpServers, byLogin].flatMap((source) => source(config, actor, host));
  const { action, rule } = matching[0] ?? { action: network, rule: "policy.network" };
  const isSpelledOut = matching.some((each) => each.action !== "deny" && each.isSpelledOut);
  // Nobody is asked about what would be refused whatever they said.
  const isFutile = action !== "deny" && !isSpelledOut && isPlainlyNotPublic(host);
  return isFutile ? { action: "deny", rule: NOT_PUBLIC, isSpelledOut } : { action, rule, isSpelledOut };
}

/** Each name that the config lets some worker reach, or ask about. */
export function namedHosts(policy: Pick<Config["policy"], "rules" | "mcpUrls">): string[] {
  const ruled = policy.rules.flatMap(({ host, action }) => (host && action !== "deny" ? host : []));
  const patterns = [...ruled, ...policy.mcpUrls.map(authorityOf)];
  return patterns.flatMap((pattern) => parsePattern(pattern)?.name ?? []);
}

function byRules({ policy }: Config, actor: HostActor, host: Host): HostRuling[] {
  return policy.rules.flatMap(({ host: text, action, agent = actor.agent, user = actor.user }, index) => {
    const pattern = text && agent === actor.agent && user === actor.user ? parsePattern(text) : undefined;
    // Whoever denies a host does not mean to leave its other ports open.
    const port = pattern?.port ?? (action === "deny" ? "*" : undefined);
    if (!pattern || !matchesHost({ ...pattern, port }, host)) return [];
    return { action, rule: `policy.rules[${index}]`, isSpelledOut: pattern.name === host.name };
  });
}

function byMcpServers({ policy }: Config, { mcpServers = [] }: HostActor, host: Host): HostRuling[] {
  return mcpServers.flatMap((server) => {
    const { allowed, rule, subject } = decideMcpServer(policy, server);
    const served = allowed && server.url !== undefined ? hostOf(new URL(subject.target)) : undefined;
    if (served?.name !== host.name || served.port !== host.port) return [];
    // A client that picks a host within a wildcard must not pick its way into a private network.
    const isSpelledOut = policy.mcpUrls.some((url) => parsePattern(authorityOf(url))?.name === host.name);
    return { action: "allow", rule, isSpelledOut };
  });
}

function byLogin(_config: Config, { agent, loginHosts = [] }: HostActor, host: Host): HostRuling[] {
  return loginHosts.flatMap((text) => {
    const pattern = parsePattern(text);
    if (!pattern || !matchesHost(pattern, host)) return [];
    return {
      action: "allow",
      rule: `agents.${agent}.signIn.hosts`,
      isSpelledOut: pattern.name === host.name,
    };
  });
}

function authorityOf(urlPattern: string): string {
  return urlPattern.split("/")[2] ?? "";
}

function isPlainlyNotPublic({ name }: Host): boolean {
  const address = addressIn(name);
  return address ? classOf(address) !== "public" : /(^|\.)localhost$/.test(name);
}
