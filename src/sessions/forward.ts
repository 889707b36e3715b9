import { Refusal } from "../rpc/errors.ts";
import { type Params, withoutGatewayMeta } from "../rpc/message.ts";
import { endsWithin } from "../rpc/waiting.ts";
import type { Seat } from "../workers/seat.ts";
import type { Call } from "./client.ts";
import { afterRequest, inAgentsTerms } from "./offer.ts";
import type { Session } from "./session.ts";

/** Puts any request about a session, other than a prompt, to its agent. */
export async function forwardRequest(
  session: Session,
  call: Call,
  method: string,
  params: Params,
): Promise<unknown> {
  session.gate.checkClientMessage(method, params);
  return session.residence.use(call, async (seat) => {
    const sessionId = session.residence.agentsId(seat, String(params.sessionId));
    const request = inAgentsTerms(session.details.offer, { method, params: withoutGatewayMeta(params) });
    const { stall } = session.services.config.timeouts;
    const result = await requestWithin(stall, seat, call, request.method, { ...request.params, sessionId });
    if (sessionId === seat.sessionId) session.setOffer(afterRequest(session.details.offer, request, result));
    await session.writer?.flushed();
    return session.gate.hideModes(result);
  });
}

export async function forwardNotification(
  session: Session,
  call: Call,
  method: string,
  params: Params,
): Promise<void> {
  session.gate.checkClientMessage(method, params);
  await session.residence.use(call, async (seat) => {
    const sessionId = session.residence.agentsId(seat, String(params.sessionId));
    seat.worker.link.notify(method, { ...withoutGatewayMeta(params), sessionId });
  });
}

/** The agent is told to drop the request when its caller does, or when the time is up. */
export async function requestWithin(
  time: number,
  seat: Seat,
  call: Call,
  method: string,
  params: Params,
): Promise<unknown> {
  call.signal.throwIfAborted();
  const stop = new AbortController();
  call.signal.addEventListener("abort", () => stop.abort(call.signal.reason));
  const answer = seat.request(method, params, { caller: call, signal: stop.signal });
  if (!(await endsWithin(answer, time))) {
    stop.abort(
      new Refusal("agent_stalled", `The agent did not answer ${method} within ${time / 1000} s. Try again.`),
    );
  }
  return answer;
}
