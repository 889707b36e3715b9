import { randomUUID } from "node:crypto";
import type { Decision } from "../../client/chat/snapshot.ts";
import { type AuditEntry, clip } from "../audit.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, itemsOf, type Params, textOf } from "../rpc/message.ts";
import { clientCall } from "./client-calls.ts";
import { alwaysScope, Grants } from "./grants.ts";
import {
  GATEWAY_OPTIONS,
  isChoice,
  type OptionChoice,
  offeredOptions,
  readAnswer,
  responseFor,
} from "./options.ts";
import { pathDenied } from "./paths.ts";
import type { Verdict } from "./policy.ts";
import type { SessionScope } from "./session-scope.ts";
import { ToolCalls, type ToolUse, toolUseOf } from "./tool-use.ts";

/** How the gate reaches the people and the log of a session. */
export interface GateClient {
  forward(params: Params): Promise<unknown>;
  /** Puts a permission request to a person. Never rejects: with no answer, `response` is undefined. */
  ask(params: Params): Promise<{ response: unknown; by: string }>;
  /** Commits a decision to the session's log. */
  record(decision: Decision): Promise<void>;
  /** The user does not see the agent's side of this turn, so no earlier "always" speaks for them. */
  hidden: boolean;
}

type Request = Params & { toolCall: Params; options: Params[] };
type Outcome = OptionChoice & { by: string; verdict: Verdict };

const MAX_AUDITED_PATHS = 20;

/** Decides what an agent asks for during one turn. */
export class TurnPermissions {
  readonly toolCalls = new ToolCalls();
  readonly #grants = new Grants();

  constructor(private readonly scope: SessionScope) {}

  /** Answers `session/request_permission`. */
  async answer(params: Params, client: GateClient): Promise<Params> {
    const toolCall = this.toolCalls.fillIn(fieldsOf(params.toolCall));
    const options = offeredOptions(itemsOf(params.options), toolCall.kind, this.scope.agent);
    const outcome = await this.#settle(toolUseOf(toolCall), { ...params, toolCall, options }, client);
    return outcome.response ?? responseFor(outcome.decision, options);
  }

  /** Lets any other request through, or throws. An agent may skip asking, so the gateway asks in its place. */
  async admit(method: string, params: Params, client: GateClient): Promise<void> {
    const found = clientCall(method, params);
    if (!found) return;
    const { call, toolCall } = found;
    const { action, files } = this.scope.decide(call);
    if (action !== "deny" && this.#grants.covers(call, files)) return;
    const request = { sessionId: params.sessionId, toolCall, options: GATEWAY_OPTIONS };
    const { decision, by, verdict } = await this.#settle(call, request, client);
    if (decision === "allow") return;
    if (verdict.denied)
      throw pathDenied(this.scope.actor.workspace, verdict.denied.path, verdict.denied.fault);
    const cause =
      by === "policy" ? `the gateway's policy denies it (${verdict.rule})` : "it was not approved";
    throw new Refusal("policy_denied", `${method} was refused: ${cause}.`, { rule: verdict.rule });
  }

  async #settle(call: ToolUse, request: Request, client: GateClient): Promise<Outcome> {
    const { toolCall, options } = request;
    const toolCallId = textOf(toolCall.toolCallId);
    const title = textOf(toolCall.title);
    const subject = {
      toolCallId: toolCallId && clip(toolCallId),
      title: title && clip(title),
      kind: call.kind,
      command: call.command && clip(call.command),
      paths: call.paths.slice(0, MAX_AUDITED_PATHS).map(clip),
    };
    const audit = (decision: string, by: string, { rule, denied }: Verdict, more: Partial<AuditEntry>) =>
      this.scope.audit({
        event: "permission",
        decision,
        by,
        rule,
        ...more,
        subject: denied ? { ...subject, path: clip(denied.path) } : subject,
      });

    const always = alwaysScope(call, textOf(toolCall.name) ?? title);
    let verdict = this.scope.decide(call);
    const recalled = verdict.action === "ask" && !client.hidden ? this.scope.recall(always) : undefined;
    if (recalled) verdict = { ...verdict, action: recalled, rule: "always, in this session" };
    if (verdict.action === "allow" && isChoice(options)) {
      verdict = { ...verdict, action: "ask", rule: "a choice of answers" };
    }
    let outcome: Outcome = { decision: verdict.action === "allow" ? "allow" : "deny", by: "policy", verdict };

    let question: string | undefined;
    if (verdict.action === "ask") {
      question = randomUUID();
      audit("ask", "policy", verdict, { opening: question });
      const { response, by } = await client.ask(request);
      outcome = { ...readAnswer(response, options), by, verdict };
      if (outcome.lasts === "always" && !this.scope.remember(outcome.decision, always))
        outcome.lasts = "once";
      // While the person thought, a link may have changed, or the config.
      const now = outcome.decision === "allow" ? this.scope.decide(call) : undefined;
      if (now?.action === "deny") {
        audit("allow", by, verdict, { answer: outcome.lasts, closing: question });
        question = undefined;
        outcome = { decision: "deny", by: "policy", verdict: now };
      }
    }
    if (outcome.decision === "allow" && !options.some((option) => option.kind === "allow_once")) {
      outcome = { decision: "deny", by: "policy", verdict: { ...verdict, rule: "no option to allow once" } };
    }

    const { decision, by } = outcome;
    audit(decision, by, outcome.verdict, { answer: outcome.lasts, closing: question });
    await client.record({
      toolCallId,
      title: subject.title,
      kind: call.kind,
      decision,
      by,
      rule: outcome.verdict.rule,
      answer: outcome.lasts,
    });
    if (decision === "allow") this.#grants.add(call, verdict.files);
    return outcome;
  }
}
