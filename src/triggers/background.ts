import { setImmediate as letOthersRun } from "node:timers/promises";
import type { ForgeEvent } from "../forges/forge.ts";
import type { TriggerScope } from "./context.ts";
import { digestOf, isTrusted } from "./refusals.ts";
import { type Gathered, keyOf, timeOf } from "./requests.ts";

const MAX_COMMENTS = 30;

export type Said = ForgeEvent & { body: string; isByStranger: boolean };

/**
 * What else people have said there that the session has not been told: the description, and then the comments from the
 * newest on. A stranger's text counts only if the asker could see it as it is now.
 */
export async function* backgroundOf(scope: TriggerScope, gathered: Gathered): AsyncGenerator<Said> {
  const { thread, events, requests } = gathered;
  const { session, rounds } = thread;
  const last = session && rounds.findLast(({ details }) => details.run && details.sessionId === session.id);
  const askedAt = Math.max(...requests.map(({ createdAt }) => createdAt));
  const asked = new Set(requests.map(keyOf));
  const isNews = (event: ForgeEvent) => {
    if (asked.has(keyOf(event)) || (session && event.author.login === scope.account.login)) return false;
    if (!last) return true;
    return event.type === "description"
      ? last.details.digest !== digestOf(gathered)
      : timeOf(event) > (last.details.readUpTo ?? 0);
  };
  // `hasChangedUnseen` vouches for the description that a new session gets.
  const wasSeen = ({ type, editedAt = Number.POSITIVE_INFINITY }: ForgeEvent) =>
    type === "description" ? !session : editedAt <= askedAt;

  const said = events.flatMap((event) =>
    "body" in event && event.body.trim() !== "" && isNews(event) ? [event] : [],
  );
  const description = said.filter(({ type }) => type === "description");
  const comments = said.filter(({ type }) => type !== "description");
  for (const event of [...description, ...comments.slice(-MAX_COMMENTS).reverse()]) {
    const isByStranger = !(await isTrusted(scope, event));
    if (!isByStranger || wasSeen(event)) yield { ...event, isByStranger };
    // Its reader renders each one, which takes long for a hostile text.
    await letOthersRun();
  }
}
