import ipaddr from "ipaddr.js";
import { addressIn, type Host, hostOf, matchesHost, parsePattern } from "../config/host.ts";
import type { Config } from "../config/schema.ts";
import type { Params } from "../rpc/message.ts";
import { decideMcpServer } from "./mcp.ts";
import type { Ruling } from "./rules.ts";

export const NOT_PUBLIC = "not a public address";

/** Azure serves its machines' own settings at this address, which is in no reserved range. */
const CLOUD_HOST_ADDRESS = "168.63.129.16";
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");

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
    // Where `mcpUrls` has a wildcard the client chooses the host, so that host must have a public address.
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

/**
 * `local` is the gateway's own machine, whose interfaces have the addresses `own`. `private` is all else that the
 * Internet does not route, such as an office's network or a cloud's metadata service.
 */
export function classOf(text: string, own: string[] = []): "public" | "private" | "local" {
  const address = unwrapped(text);
  const range = address.range();
  const is = (other: string) => unwrapped(other).toByteArray().join() === address.toByteArray().join();
  if (range === "loopback" || range === "unspecified" || own.some(is)) return "local";
  const isRouted = address.kind() === "ipv4" ? !is(CLOUD_HOST_ADDRESS) : address.match(GLOBAL_IPV6);
  return range === "unicast" && isRouted ? "public" : "private";
}

/** An IPv6 address that only carries an IPv4 one, as all do on a network with NAT64, counts as that one. */
function unwrapped(text: string): ipaddr.IPv4 | ipaddr.IPv6 {
  const address = ipaddr.process(text.replace(/%.*/, ""));
  const isNat64 = address.toNormalizedString().startsWith("64:ff9b:0:0:0:0:");
  return isNat64 ? ipaddr.fromByteArray(address.toByteArray().slice(12)) : address;
}
