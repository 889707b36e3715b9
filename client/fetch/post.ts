import { fromHttp, GatewayError, unreachable } from "../error.ts";
import { backOff, type Timeouts } from "../waiting.ts";
import { fieldsOf, type Message, RETRY_HEADER } from "../wire.ts";
import { Attempt, isPassing, type Target } from "./attempt.ts";

/** A slow answer looks like a dead socket. The gateway joins a retry to it, and each retry waits twice as long. */
const MAX_SILENCES = 5;
/** While the stream is down, a prompt's answer would otherwise come in the body, ahead of its updates. */
const FIRST_TRY = { prefer: "respond-async" };
const RETRY = { ...FIRST_TRY, [RETRY_HEADER]: "1" };

/** Sends a message until the gateway takes it. Gives the answer, or nothing if that is due on the stream. */
export async function post(
  target: Target,
  message: Message,
  { offlineTimeout, silenceTimeout }: Required<Timeouts>,
  signal: AbortSignal,
): Promise<Message | undefined> {
  const body = JSON.stringify(message);
  let failingSince: number | undefined;
  for (let failures = 0, silences = 0; ; failures++) {
    const attempt = new Attempt(silenceTimeout * 2 ** silences, signal);
    let answer: Message | undefined;
    try {
      const response = await attempt.fetch(target, failures > 0 ? RETRY : FIRST_TRY, {
        method: "POST",
        body,
      });
      if (response.status === 200) answer = await response.json();
      else if (response.ok) return void (await response.text());
      else if (!isPassing(response)) throw await fromHttp(response);
      // Under the same id, because an earlier attempt may have been taken by another gateway.
      if (answer && !isShuttingDown(answer)) return answer;
    } catch (error) {
      if (error instanceof GatewayError) throw error;
    } finally {
      attempt.end();
    }
    failingSince = attempt.wentSilent ? undefined : (failingSince ?? Date.now());
    if (attempt.wentSilent) silences++;
    if (silences > MAX_SILENCES || Date.now() - (failingSince ?? Date.now()) >= offlineTimeout) {
      if (answer) return answer;
      throw unreachable(target.url);
    }
    await backOff(failures, signal);
    signal.throwIfAborted();
  }
}

/** The gateway did not start the request, so it may be sent again. */
export function isShuttingDown({ error }: Message): boolean {
  return fieldsOf(error?.data).code === "shutting_down";
}
