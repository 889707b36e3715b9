import type { RequestPermissionOutcome } from "@agentclientprotocol/sdk";
import { type AgentConfig, isRefusedMode } from "../config/agent-schema.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";

export type Decision = "allow" | "deny" | "cancelled";

export interface OptionChoice {
  decision: Decision;
  /** Absent if no option was chosen. */
  lasts?: "once" | "always";
  /** The response itself, where it already says "once" and so can reach the agent as it is. */
  response?: Params;
}

/** For a question that the gateway asks on its own. */
export const GATEWAY_OPTIONS: Params[] = [
  { optionId: "allow", name: "Allow", kind: "allow_once" },
  { optionId: "allow_always", name: "Allow for this session", kind: "allow_always" },
  { optionId: "reject", name: "Reject", kind: "reject_once" },
];

/** Those of an agent's options that the gateway would pass on if they were chosen. */
export function offeredOptions(
  options: Params[],
  toolKind: unknown,
  agent: AgentConfig | undefined,
): Params[] {
  // Leaving a planning mode is asked with one option for each mode that could follow.
  const switchesMode = toolKind === "switch_mode";
  const permitted = options.filter(
    ({ optionId }) =>
      !agent?.hiddenOptions.some((id) => id === optionId) &&
      !(switchesMode && isRefusedMode(agent, optionId)),
  );
  // The gateway passes "always" on as the first `allow_once`, which here would be another answer than the one chosen.
  return switchesMode || isChoice(permitted)
    ? permitted.filter(({ kind }) => kind !== "allow_always")
    : permitted;
}

/** Several ways to say yes are the answers to a question, and no rule can pick one. */
export function isChoice(options: Params[]): boolean {
  return options.filter(({ kind }) => kind === "allow_once").length > 1;
}

/** Anything but a cancel or an offered option counts as a rejection. */
export function readAnswer(response: unknown, options: Params[]): OptionChoice {
  const { outcome, optionId } = fieldsOf<RequestPermissionOutcome>(fieldsOf(response).outcome);
  if (outcome === "cancelled") return { decision: "cancelled" };
  const chosen = outcome === "selected" ? options.find((option) => option.optionId === optionId) : undefined;
  switch (chosen?.kind) {
    case "allow_once":
      return { decision: "allow", lasts: "once", response: fieldsOf(response) };
    case "allow_always":
      return { decision: "allow", lasts: "always" };
    case "reject_once":
      return { decision: "deny", lasts: "once", response: fieldsOf(response) };
    case "reject_always":
      return { decision: "deny", lasts: "always" };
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
