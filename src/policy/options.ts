import { fieldsOf, type Params } from "../rpc/message.ts";

export type Decision = "allow" | "deny" | "cancelled";

export interface Answer {
  decision: Decision;
  always?: boolean;
  /** The response itself, where it already says "once" and so can reach the agent as it is. */
  response?: Params;
}

/** For a question that the gateway asks on its own. */
export const GATEWAY_OPTIONS: Params[] = [
  { optionId: "allow", name: "Allow", kind: "allow_once" },
  { optionId: "allow_always", name: "Allow for this session", kind: "allow_always" },
  { optionId: "reject", name: "Reject", kind: "reject_once" },
];

/** Anything but a cancel or an offered option counts as a rejection. */
export function readAnswer(response: unknown, options: Params[]): Answer {
  const { outcome, optionId } = fieldsOf(fieldsOf(response).outcome);
  if (outcome === "cancelled") return { decision: "cancelled" };
  const chosen = outcome === "selected" ? options.find((option) => option.optionId === optionId) : undefined;
  switch (chosen?.kind) {
    case "allow_once":
      return { decision: "allow", response: fieldsOf(response) };
    case "allow_always":
      return { decision: "allow", always: true };
    case "reject_once":
      return { decision: "deny", response: fieldsOf(response) };
    case "reject_always":
      return { decision: "deny", always: true };
    default:
      return { decision: "deny" };
  }
}

/** Never `allow_always`: an agent would then stop asking, in this session or in all of them. */
export function responseFor(decision: Decision, options: Params[]): Params {
  const kinds = { allow: ["allow_once"], deny: ["reject_once", "reject_always"], cancelled: [] }[decision];
  const [option] = kinds.flatMap((kind) => options.filter((each) => each.kind === kind));
  return { outcome: option ? { outcome: "selected", optionId: option.optionId } : { outcome: "cancelled" } };
}
