import type { LookupAddress } from "node:dns";
import { LRUCache } from "lru-cache";
import { MINUTE } from "../../client/durations.ts";
import { type AuditRecord, auditRecordOf } from "../audit.ts";
import { formatHost, type Host } from "../config/host.ts";
import type { Config } from "../config/schema.ts";
import type { HostAnswer } from "../policy/host-questions.ts";
import { decideHost, type HostActor, NOT_PUBLIC } from "../policy/hosts.ts";
import type { Params } from "../rpc/message.ts";
import type { Share } from "../users/shares.ts";
import { faultOf, isOwnPort, OWN_PORT, resolve } from "./addresses.ts";

/** Each one is an audit record. */
const MAX_HOSTS_PER_MINUTE = 256;
const TOO_MANY_HOSTS = `more than ${MAX_HOSTS_PER_MINUTE} hosts in a minute`;

/** The policy has decided one tunnel or plain request. */
export interface NetworkReport {
  agent: string;
  decision: "allow" | "deny";
}

export interface NetworkContext {
  readonly config: Config;
  readonly events: { emit(event: "network", report: NetworkReport): void };
  audit(record: AuditRecord): void;
}

/** The session that a connection is made for. */
export interface CallingSession {
  readonly id: string;
  readonly mcpServers?: Params[];
  /** A turn or a subagent runs. Nobody is asked at any other time. */
  readonly isAtWork?: boolean;
  /** Gives undefined if there is nobody to ask. */
  ask?(host: string, rule: string): Promise<HostAnswer | undefined>;
  /** Tells the session's clients, since most programs do not show why their proxy refused. */
  noteRefusal?(host: string, rule: string): void;
}

/** Whose connections they are. */
export interface Dialer extends Omit<HostActor, "mcpServers"> {
  share: Share;
  session(): CallingSession | undefined;
}

export class HostRefused extends Error {}

/** Puts each connection of one worker or command through the policy. */
export class HostGate {
  private readonly audited = new LRUCache<string, true>({ max: 2 * MAX_HOSTS_PER_MINUTE, ttl: MINUTE });
  private recent = { since: 0, hosts: new Set<string>() };

  constructor(
    private readonly context: NetworkContext,
    private readonly dialer: Dialer,
  ) {}

  /**
   * Gives the addresses to dial, or throws `HostRefused`. `isProxied`: the gateway's own proxy will be given the
   * name instead, and may resolve one that the gateway cannot.
   */
  async admit(host: Host, isProxied: boolean, signal: AbortSignal): Promise<LookupAddress[]> {
    const session = this.dialer.session();
    const { answer, isSpelledOut } = await this.decide(host, session);
    if (answer.decision !== "allow") this.refuse(host, answer, session);

    // Not before now, since a name can itself carry data to whoever serves its domain.
    const needsLookup = !isProxied || !isSpelledOut || isOwnPort(host.port);
    const found = needsLookup ? await resolve(host.name, this.dialer.share, signal) : [];
    const fault = faultOf(found, host.port, isSpelledOut);
    if (fault) this.refuse(host, denial(fault), session);
    this.report(host, answer, session);
    return found;
  }

  /** The same for a host that the config has named at this key, about which no rule is asked. */
  async admitNamed(host: Host, key: string, signal: AbortSignal): Promise<LookupAddress[]> {
    const session = this.dialer.session();
    const found = await resolve(host.name, this.dialer.share, signal);
    const fault = faultOf(found, host.port, true);
    if (fault) this.refuse(host, denial(fault), session);
    this.report(host, { decision: "allow", by: "policy", rule: key }, session);
    return found;
  }

  private async decide(host: Host, session: CallingSession | undefined) {
    const name = formatHost(host);
    const actor = { ...this.dialer, mcpServers: session?.mcpServers };
    const { action, rule, isSpelledOut } = decideHost(this.context.config, actor, host);
    if (!this.mayTry(name)) return { answer: denial(TOO_MANY_HOSTS), isSpelledOut };
    if (action !== "ask") return { answer: { decision: action, by: "policy", rule }, isSpelledOut };
    const answer = (await session?.ask?.(name, rule)) ?? { ...denial(rule), by: "unattended" };
    // While the person thought, the config may have changed.
    const now = decideHost(this.context.config, actor, host);
    return { answer: now.action === "deny" ? denial(now.rule) : answer, isSpelledOut: now.isSpelledOut };
  }

  private mayTry(name: string): boolean {
    if (Date.now() - this.recent.since >= MINUTE) this.recent = { since: Date.now(), hosts: new Set() };
    const { hosts } = this.recent;
    if (hosts.size < MAX_HOSTS_PER_MINUTE) hosts.add(name);
    return hosts.has(name);
  }

  private refuse(host: Host, answer: HostAnswer, session: CallingSession | undefined): never {
    const name = formatHost(host);
    this.report(host, answer, session);
    if (!answer.isAudited) session?.noteRefusal?.(name, answer.rule);
    throw new HostRefused(
      `acp-gateway refused the connection to ${host.name}:${host.port}: ${causeOf(name, answer)}`,
    );
  }

  private report(host: Host, { decision, by, rule, isAudited }: HostAnswer, session?: CallingSession): void {
    const { user, agent } = this.dialer;
    const subject = { host: formatHost(host) };
    this.context.events.emit("network", { agent, decision: decision === "allow" ? "allow" : "deny" });
    // One `npm install` makes hundreds of connections, which get one record.
    const key = [session?.id, decision, rule, rule === TOO_MANY_HOSTS || subject.host].join();
    if (isAudited || this.audited.has(key)) return;
    this.audited.set(key, true);
    const entry = { event: "network", decision, by, rule, subject } as const;
    this.context.audit(auditRecordOf({ owner: user, agent, id: session?.id }, entry));
  }
}

function denial(rule: string): HostAnswer {
  return { decision: "deny", by: "policy", rule };
}

function causeOf(name: string, { by, rule }: HostAnswer): string {
  const fix = `An operator can add the rule { host: "${name}", action: allow }.`;
  if (rule === OWN_PORT) return `it is ${rule}, which no rule can allow.`;
  if (rule === TOO_MANY_HOSTS) return `this worker has tried ${rule}. Wait, and try again.`;
  if (rule === NOT_PUBLIC) return `it is ${rule}, and no rule spells it out. ${fix}`;
  if (by === "policy") return `the policy denies it (${rule}). ${fix}`;
  const needs = `it needs approval (${rule})`;
  if (by === "unattended") return `${needs}, and nobody could be asked. ${fix}`;
  if (by === "timeout") return `${needs}, and nobody answered in time. ${fix}`;
  if (by === "cancel") return `${needs}, and the request was withdrawn. ${fix}`;
  return `${needs}, and a person rejected it. That holds for the rest of this turn.`;
}
