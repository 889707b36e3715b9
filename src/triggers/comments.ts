import { hash } from "node:crypto";
import { DAY } from "../../client/durations.ts";
import { consoleUrl } from "../config/resolve.ts";
import { ifGone } from "../forges/http.ts";
import { isRefusal } from "../rpc/errors.ts";
import type { Round } from "../store/tables/rounds.ts";
import type { Scope } from "./context.ts";

/** Makes a round's one comment say how it stands. */
export async function showRound(scope: Scope, round: Round): Promise<void> {
  const { rounds } = scope.context.store;
  const { state, details } = round;
  const body = bodyOf(scope, round);
  const digest = hash("sha256", body, "base64url");
  if (details.comment?.digest === digest) return;
  try {
    details.comment = { id: await post(scope, round, body), digest };
  } catch (error) {
    // A forge refuses every comment on an issue that is locked or deleted, so the gateway gives up after a day.
    const isHopeless =
      isRefusal(error, "forge_refused") && Date.now() - (details.endedAt ?? Date.now()) > DAY;
    if (!isHopeless) throw error;
  }
  await rounds.save(
    state === "ended" ? { ...round, state: "reported", details: { ...details, report: undefined } } : round,
  );
}

/** Gives the comment's id. One that someone has deleted is posted again. */
async function post({ forge, account }: Scope, round: Round, body: string): Promise<number> {
  // It may have been posted, and the forge's answer lost.
  const findOwn = async () =>
    (await forge.eventsOn(round)).find(
      (event) =>
        event.type === "comment" &&
        event.author.login === account.login &&
        event.body.includes(markOf(round)),
    );
  const id = round.details.comment?.id ?? (await findOwn())?.id;
  const edited =
    id === undefined ? undefined : await forge.editComment(round, id, body).then(() => id, ifGone);
  return edited ?? forge.addComment(round, body);
}

function bodyOf({ context: { config, address } }: Scope, round: Round): string {
  const { report, causes = [], sessionId, retries } = round.details;
  const progress =
    round.state === "running"
      ? "**Taken.** This comment will have the result."
      : `**Taken.** ${retries ? "The repository could not be fetched, so it is tried again." : "It starts when the round before it has ended."}`;
  const link = sessionId && `[Session](${consoleUrl(config, address, `sessions/${sessionId}`)})`;
  const footer = [causes.length > 0 && `For the ${causes.join(" and the ")}.`, link]
    .filter(Boolean)
    .join(" ");
  return [report ?? progress, footer, markOf(round)].filter(Boolean).join("\n\n");
}

function markOf({ id }: Round): string {
  return `<!-- acp-gateway round ${id} -->`;
}
