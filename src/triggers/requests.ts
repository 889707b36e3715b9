import { auditRecordOf } from "../audit.ts";
import type { ForgeEvent, Subject } from "../forges/forge.ts";
import { mentions } from "../forges/text/visible.ts";
import type { TriggerScope } from "./context.ts";
import type { Thread } from "./thread.ts";

/** A forge may note a subject's change a moment after the event that made it. */
const CLOCK_SLACK = 1000;

/** An event that asks for work, by someone who may. */
export type Request = ForgeEvent & { cause: "mention" | "label" | "review" };

/** All that has happened on a subject, the oldest first. Its description counts as the first comment. */
export async function eventsOn({ forge }: TriggerScope, subject: Subject): Promise<ForgeEvent[]> {
  const { author, body, createdAt } = subject;
  const events = (await forge.eventsOn(subject)).sort((a, b) => a.createdAt - b.createdAt);
  return [{ type: "description", id: 0, author, body, createdAt }, ...events];
}

/** An edit leaves it the same, so an edited comment starts nothing again. */
export function keyOf({ type, id }: ForgeEvent): string {
  return `${type} ${id}`;
}

/** Those that have had no answer. One by someone who may not write is audited, and never gets one. */
export async function requestsAmong(
  scope: TriggerScope,
  subject: Subject,
  thread: Thread,
  events: ForgeEvent[],
): Promise<Request[]> {
  const { account, startedAt, triggers } = scope;
  const isLabel = (name: string) => name.toLowerCase() === triggers.label.toLowerCase();
  const labelling =
    subject.labels.some(isLabel) && events.findLast((each) => each.type === "label" && isLabel(each.label));
  const causeOf = (event: ForgeEvent): Request["cause"] | undefined => {
    if (event === labelling) return "label";
    if ("body" in event && mentions(event.body, account.handle)) return "mention";
    const isReviewed = thread.isOwnPull && thread.pull?.state === "open";
    return isReviewed && "wantsChanges" in event && event.wantsChanges ? "review" : undefined;
  };
  const requests: Request[] = [];
  for (const event of events) {
    const isNew = event.createdAt >= startedAt && !thread.handled.has(keyOf(event));
    const cause = isNew && event.author.login !== account.login ? causeOf(event) : undefined;
    if (!cause) continue;
    if (await scope.mayWrite(event.author)) requests.push({ ...event, cause });
    else if (await scope.context.store.rounds.ignore(thread.place, keyOf(event)))
      auditTrigger(
        scope,
        subject,
        { decision: "deny", rule: "no write access" },
        { causes: [cause], askers: [event.author.login] },
      );
  }
  return requests;
}

/**
 * Whether the asker may have seen another description, or other commits, than the agent would get. A forge does not say
 * when those were changed, so a stranger's subject must not have changed at all since a writer last acted on it.
 */
export async function hasChangedUnseen(
  scope: TriggerScope,
  subject: Subject,
  events: ForgeEvent[],
): Promise<boolean> {
  const isOwn = ({ author }: Pick<Subject, "author">) => author.login === scope.account.login;
  if (isOwn(subject) || (await scope.mayWrite(subject.author))) return false;
  for (const event of events) {
    const isLatest = event.createdAt + CLOCK_SLACK >= subject.updatedAt;
    if (isLatest && !isOwn(event) && (await scope.mayWrite(event.author))) return false;
  }
  return true;
}

export function auditTrigger(
  { context, repository, triggers }: TriggerScope,
  { url }: Subject,
  { decision, rule = `repositories.${repository.name}.triggers` }: { decision: string; rule?: string },
  details: { causes: string[]; askers: string[]; run?: string },
  sessionId?: string,
): void {
  const entry = {
    event: "trigger",
    decision,
    by: "forge",
    rule,
    subject: { repository: repository.name, url, ...details },
  };
  context.audit(auditRecordOf({ owner: triggers.user, id: sessionId }, entry));
}
