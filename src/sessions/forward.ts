import { GATEWAY, isSessionScoped } from "../../client/methods.ts";
import { durationText } from "../../client/wording.ts";
import { Deadline } from "../async/waiting.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { matchesWildcard } from "../config/wildcard.ts";
import { Refusal } from "../rpc/errors.ts";
import { type Params, withoutGatewayMeta } from "../rpc/message.ts";
import type { Slot } from "../workers/slot.ts";
import type { ClientRequest } from "./client.ts";
import { withOptionsFor } from "./log/capabilities.ts";
import { noticeEntry } from "./log/entries.ts";
import type { Session } from "./session.ts";
import { afterRequest, currentValue, inAgentsTerms } from "./settings.ts";
import { agentsIdOf } from "./turns/child-ids.ts";

/** Puts any message about a session, other than a prompt or a cancel, to its agent. */
export async function forwardInSession(
  session: Session,
  request: ClientRequest,
  method: string,
  params: Params,
): Promise<unknown> {
  const { log, binding, record, timeouts } = session;
  session.gate.checkClientMessage(method, params);
  return binding.use(request, async (slot) => {
    const sessionId = agentsIdOf(slot, params.sessionId);
    const change = inAgentsTerms(record.details.settings, { method, params: withoutGatewayMeta(params) });
    const sent = { ...change.params, sessionId };
    const result = await forward(timeouts.stall, slot, request, change.method, sent);
    if (sessionId === slot.sessionId && !request.isNotification)
      keepSettings(session, afterRequest(record.details.settings, change, result));
    await log.writer?.flushed();
    return withOptionsFor(request.client.capabilities, session.gate.hideModes(result));
  });
}

/** ACP tells only the client that asked, so the others learn of a new mode or model from the log. */
function keepSettings({ log, record, details }: Session, settings: Params): void {
  if (settings === record.details.settings) return;
  details.updateSettings(settings);
  const [mode, model] = [currentValue(settings, "mode"), currentValue(settings, "model")];
  log.writer?.add(noticeEntry(GATEWAY.settingsChanged, { sessionId: record.id, mode, model }));
}

/** The agent is told to drop a request when its client does, or when the time is up. */
export async function forward(
  time: number,
  slot: Slot,
  request: ClientRequest,
  method: string,
  params: Params,
): Promise<unknown> {
  if (request.isNotification) return slot.notify(method, params);
  const message = `The agent did not answer ${method} within ${durationText(time)}. Try again.`;
  using deadline = new Deadline(time, () => new Refusal("agent_stalled", message), request.signal);
  return await slot.request(method, params, { requester: request, signal: deadline.signal });
}

/** Whether the operator has listed this method for the agent. */
export function passesMethod({ passMethods }: AgentConfig, method: string): boolean {
  return passMethods.some((listed) => matchesWildcard(listed, method));
}

/** Throws unless the method acts on the session that it names, or the operator has listed it. */
export function checkPassed(agent: AgentConfig, method: string, namesSession: boolean): void {
  const isScoped =
    isSessionScoped(method) && !agent.processMethods.some((listed) => matchesWildcard(listed, method));
  if ((namesSession && isScoped) || passesMethod(agent, method)) return;
  const cause = namesSession ? "acts on the agent's whole process" : "names no session";
  throw new Refusal(
    "method_not_found",
    `${method.slice(0, 100)} ${cause}, so it reaches the agent only if agents.${agent.name}.passMethods lists it.`,
  );
}
