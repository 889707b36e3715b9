import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { logIfFault } from "../rpc/errors.ts";
import { type Decision, GATEWAY_OPTIONS, readAnswer } from "./options.ts";
import type { GateClient } from "./permissions.ts";
import type { SessionScope } from "./session-scope.ts";

const MAX_HOSTS = 64;

export interface HostAnswer {
  decision: Decision;
  /** `policy`, or who answered. */
  by: string;
  rule: string;
  /** It answers a question, which has its own records in the audit and in the session's log. */
  isAudited?: boolean;
}

/** What is asked about hosts in one turn. One answer holds for all of the turn's connections to that host. */
export class HostQuestions {
  readonly #answers = new Map<string, Promise<HostAnswer>>();
  readonly #refused = new Set<string>();
  readonly #turnEnd = new AbortController();
  private readonly client: GateClient;

  constructor(
    private readonly scope: SessionScope,
    clientFor: (signal: AbortSignal) => GateClient,
  ) {
    setMaxListeners(MAX_HOSTS, this.#turnEnd.signal);
    this.client = clientFor(this.#turnEnd.signal);
  }

  async ask(host: string, rule: string): Promise<HostAnswer> {
    const known = this.#answers.get(host) ?? (this.client.hidden ? undefined : recallHost(this.scope, host));
    if (known) return known;
    if (this.#answers.size >= MAX_HOSTS) {
      return { decision: "deny", by: "policy", rule: `more than ${MAX_HOSTS} hosts to ask about in a turn` };
    }
    const answer = this.#put(host, rule);
    this.#answers.set(host, answer);
    return answer;
  }

  noteRefusal(host: string, rule: string): void {
    if (this.#refused.has(host) || this.#refused.size >= MAX_HOSTS) return;
    this.#refused.add(host);
    this.client.record({ ...toolCallFor(host), decision: "deny", by: "policy", rule }).catch(logIfFault);
  }

  withdraw(): void {
    this.#turnEnd.abort();
  }

  async #put(host: string, rule: string): Promise<HostAnswer> {
    const { scope, client } = this;
    const call = toolCallFor(host);
    const entry = { event: "network", rule, subject: { host, ...call } } as const;
    const question = randomUUID();
    scope.audit({ ...entry, decision: "ask", by: "policy", opening: question });
    const toolCall = { ...call, status: "pending", rawInput: { host } };
    const { response, by } = await client.ask({
      sessionId: scope.record.id,
      toolCall,
      options: GATEWAY_OPTIONS,
    });
    const { decision, lasts } = readAnswer(response, GATEWAY_OPTIONS);
    const answer = lasts === "always" && !scope.remember(decision, `host:${host}`) ? "once" : lasts;
    scope.audit({ ...entry, decision, by, answer, closing: question });
    await client.record({ ...call, decision, by, rule, answer });
    return { decision, by, rule, isAudited: true };
  }
}

/** An earlier "Allow for this session". */
export function recallHost(scope: SessionScope, host: string): HostAnswer | undefined {
  const decision = scope.recall(`host:${host}`);
  return decision && { decision, by: "policy", rule: "always, in this session" };
}

function toolCallFor(host: string) {
  return { toolCallId: `gateway-${randomUUID()}`, title: `Connect to ${host}`, kind: "fetch" };
}
