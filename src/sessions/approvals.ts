import type { Core } from "../connections/core.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import type { SessionSummary } from "../store/sessions.ts";
import type { User } from "../users/user.ts";
import type { Answer, Question } from "./questions.ts";

/** A permission request that waits for a person. */
export interface Approval {
  id: string;
  sessionId: string;
  user: string;
  agent: string;
  askedAt: number;
  toolCall: Params;
  options: Params[];
}

/** The waiting permission requests of all sessions, for those who are not attached to them. */
export class Approvals {
  constructor(private readonly core: Core) {}

  /** The user's own, or everyone's for an admin. Oldest first. */
  async list(user: User): Promise<Approval[]> {
    const waiting = (await this.core.cluster?.approvals.list(user.admin ? null : user.name)) ?? this.here();
    return waiting
      .filter((approval) => user.admin || approval.user === user.name)
      .sort((a, b) => a.askedAt - b.askedAt);
  }

  async answer(user: User, id: string, optionId: string): Promise<void> {
    const approval = (await this.list(user)).find((waiting) => waiting.id === id);
    const offered = approval?.options.map((option) => option.optionId);
    if (offered?.includes(optionId) === false) {
      throw new Refusal(
        "invalid_params",
        `That option was not offered. Choose one of: ${offered.join(", ")}.`,
      );
    }
    if (approval && (await this.deliver(approval, optionId, user.name))) return;
    throw new Refusal(
      "approval_not_found",
      "No such request waits for you. It may have been answered already.",
    );
  }

  private async deliver({ sessionId, id }: Approval, optionId: string, by: string): Promise<boolean> {
    const { sessions, cluster } = this.core;
    if (sessions.peek(sessionId)?.questions.answer(id, answerChoosing(optionId, by))) return true;
    return (await cluster?.approvals.answer(sessionId, id, optionId, by)) ?? false;
  }

  private here(): Approval[] {
    return [...this.core.sessions.loaded()].flatMap(({ record, questions }) =>
      questions.approvals.map((question) => approvalOf(record, question)),
    );
  }
}

export function approvalOf(
  session: Pick<SessionSummary, "id" | "owner" | "agent">,
  { id, askedAt, params }: Omit<Question, "method">,
): Approval {
  return {
    ...{ id, sessionId: session.id, user: session.owner, agent: session.agent, askedAt },
    toolCall: fieldsOf(params.toolCall),
    options: Array.isArray(params.options) ? params.options.map(fieldsOf) : [],
  };
}

/** A person's answer to a permission request. With no option, they cancelled it. */
export function answerChoosing(optionId: string | null, by: string): Answer {
  const outcome = optionId === null ? { outcome: "cancelled" } : { outcome: "selected", optionId };
  return { response: { outcome }, by, isHuman: true };
}
