import type { Core } from "../connections/core.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import type { User } from "../users/user.ts";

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
    const visible = this.here().filter((approval) => user.admin || approval.user === user.name);
    return visible.sort((a, b) => a.askedAt - b.askedAt);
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
    const session = approval && (await this.core.sessions.find(user, approval.sessionId, { asAdmin: true }));
    const response = { outcome: { outcome: "selected", optionId } };
    if (session?.questions.answer(id, { response, by: user.name })) return;
    throw new Refusal(
      "approval_not_found",
      "No such request waits for you. It may have been answered already.",
    );
  }

  private here(): Approval[] {
    return [...this.core.sessions.loaded()].flatMap(({ record, questions }) =>
      questions.approvals.map(({ id, askedAt, params }) => ({
        ...{ id, sessionId: record.id, user: record.owner, agent: record.agent, askedAt },
        toolCall: fieldsOf(params.toolCall),
        options: Array.isArray(params.options) ? params.options.map(fieldsOf) : [],
      })),
    );
  }
}
