import type { Approval as ListedApproval } from "../../client/sessions.ts";
import { clip } from "../audit.ts";
import { Refusal } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { fieldsOf, itemsOf, type Params, stringOf } from "../rpc/message.ts";
import type { User } from "../users/user.ts";
import type { OtherNodes } from "./context.ts";
import type { Answer } from "./questions.ts";
import type { Sessions } from "./sessions.ts";

/** For each user. Past it requests are abridged, and past twice that the newest wait for the next list. */
export const MAX_LISTED_BYTES = 4 * 2 ** 20;
const MAX_ABRIDGED_OPTIONS = 20;

/** A permission request that waits for a person. */
export interface Approval extends Omit<ListedApproval, "askedAt"> {
  askedAt: number;
}

/** The waiting permission requests of all sessions, for those who are not attached to them. */
export class Approvals {
  constructor(private readonly context: { sessions: Sessions; cluster?: OtherNodes }) {}

  /** The user's own, or everyone's for an admin. Oldest first. */
  async list(user: User): Promise<Approval[]> {
    const used = new Map<string, number>();
    return (await this.waiting(user)).flatMap((approval) => {
      const before = used.get(approval.user) ?? 0;
      const shown =
        before + sizeOf(approval) <= MAX_LISTED_BYTES ? approval : { ...approval, ...abridged(approval) };
      used.set(approval.user, before + sizeOf(shown));
      return before < 2 * MAX_LISTED_BYTES ? shown : [];
    });
  }

  private async waiting(user: User): Promise<Approval[]> {
    const { sessions, cluster } = this.context;
    const waiting = cluster
      ? await cluster.approvals.list(user.admin ? null : user.name)
      : [...sessions.loaded()].flatMap(({ record: { id: sessionId, owner, agent }, questions }) =>
          questions.approvals.map(({ id, askedAt, params }) =>
            approvalOf({ id, sessionId, user: owner, agent, askedAt }, params),
          ),
        );
    return waiting
      .filter((approval) => user.admin || approval.user === user.name)
      .sort((a, b) => a.askedAt - b.askedAt);
  }

  async answer(user: User, id: string, optionId: string): Promise<void> {
    const approval = (await this.waiting(user)).find((waiting) => waiting.id === id);
    const offered = approval?.options.map((option) => option.optionId);
    if (offered?.includes(optionId) === false) {
      throw new Refusal(
        "invalid_params",
        `That option was not offered. Choose one of: ${clip(offered.map(stringOf).join(", "))}.`,
      );
    }
    if (approval && (await this.deliver(approval, optionId, user.name))) return;
    throw new Refusal(
      "approval_not_found",
      "No such request waits for you. It may have been answered already.",
    );
  }

  private async deliver({ sessionId, id }: Approval, optionId: string, by: string): Promise<boolean> {
    const { sessions, cluster } = this.context;
    if (sessions.peek(sessionId)?.questions.answer(id, answerChoosing(optionId, by))) return true;
    return (await cluster?.approvals.answer(sessionId, id, optionId, by)) ?? false;
  }
}

export function approvalOf(heading: Omit<Approval, "toolCall" | "options">, params: Params): Approval {
  return { ...heading, toolCall: fieldsOf(params.toolCall), options: itemsOf(params.options) };
}

/** A permission request without its diffs and input, which says so in the title. */
export function abridged({ toolCall, options }: { toolCall?: unknown; options?: unknown }) {
  const short = (value: unknown) => clip(stringOf(value));
  const { toolCallId, title, kind = "other" } = fieldsOf(toolCall);
  return {
    toolCall: {
      toolCallId: short(toolCallId),
      kind: short(kind),
      title: `${short(title)} (too large to show whole)`,
    },
    options: itemsOf(options)
      .slice(0, MAX_ABRIDGED_OPTIONS)
      .map(({ optionId, name, kind }) => ({
        optionId: short(optionId),
        name: short(name),
        kind: short(kind),
      })),
  };
}

/** A person's answer to a permission request. With no option, they cancelled it. */
export function answerChoosing(optionId: string | null, by: string): Answer {
  const outcome = optionId === null ? { outcome: "cancelled" } : { outcome: "selected", optionId };
  return { response: { outcome }, by, isHuman: true };
}
