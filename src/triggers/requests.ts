import { auditRecordOf } from "../audit.ts";
import type { ForgeEvent, Subject } from "../forges/forge.ts";
import { mentions } from "../forges/text/visible.ts";
import type { TriggerScope } from "./context.ts";
import type { Finding } from "./findings.ts";
import type { Thread } from "./thread.ts";

/** An event that asks for work, by someone who may. */
export type Request = ForgeEvent & { cause: "mention" | "label" | "review" };

/** All that a round would answer, and where. */
export interface Gathered {
  subject: Subject;
  thread: Thread;
  events: ForgeEvent[];
  requests: Request[];
  findings: Finding[];
}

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

export function timeOf({ createdAt, editedAt = createdAt }: ForgeEvent): number {
  return editedAt;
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
  const isReviewed = thread.isOwnPull && thread.pull?.state === "open";
  const causeOf = (event: ForgeEvent, isMention: (body: string) => boolean): Request["cause"] | undefined => {
    if (event === labelling) return "label";
    if ("body" in event && isMention(event.body)) return "mention";
    return isReviewed && "wantsChanges" in event && event.wantsChanges ? "review" : undefined;
  };
  const requests: Request[] = [];
  for (const event of events) {
    const { author, createdAt } = event;
    if (createdAt < startedAt || thread.handled.has(keyOf(event)) || author.login === account.login) continue;
    // A stranger's text is only searched, since rendering a hostile one takes long.
    const tried = causeOf(event, (body) => body.toLowerCase().includes(`@${account.handle.toLowerCase()}`));
    if (!tried) continue;
    if (await scope.mayWrite(author)) {
      const cause = causeOf(event, (body) => mentions(body, account.handle));
      if (cause) requests.push({ ...event, cause });
    } else if (await scope.context.store.rounds.ignore(thread.place, keyOf(event))) {
      const summary = { causes: [tried], askers: [author.login] };
      auditTrigger(scope, subject, { decision: "deny", rule: "no write access" }, summary);
    }
  }
  return requests;
}

export function summaryOf({ requests, findings }: Gathered): { causes: string[]; askers: string[] } {
  return {
    causes: [...new Set([...requests, ...findings].map(({ cause }) => cause))],
    askers: [...new Set(requests.map(({ author }) => author.login))],
  };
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
  } as const;
  context.audit(auditRecordOf({ owner: triggers.user, id: sessionId }, entry));
}
