import type { Usage } from "../../client/usage.ts";
import type { AuditRecord } from "../audit.ts";
import { consoleUrl } from "../config/resolve.ts";
import { inertCode } from "../forges/text/inert.ts";
import { stringOf } from "../rpc/message.ts";
import { checkoutOf } from "../sessions/files/checkout-actions.ts";
import type { Session } from "../sessions/session.ts";
import { currentValue } from "../sessions/settings.ts";
import type { Scrubber } from "../workers/scrub.ts";
import type { PullRequestContext } from "./context.ts";
import { usageOf } from "./records.ts";

const MARK = "<!-- acp-gateway receipt";
const MAX_NAMED = 15;
const RECORDS_PER_READ = 1000;

/** The end of a pull request's body: how the work was made. It is from the gateway's records, and not from the agent. */
export async function receiptOf(
  context: PullRequestContext,
  session: Session,
  scrubber: Scrubber,
): Promise<string> {
  const { config, address } = context;
  const { id, record } = session;
  const { models, total } = await usageOf(context, record);
  const chosen = currentValue(record.details.settings, "model");
  const { refused, hosts, hasHiddenTurn } = await decisionsIn(context, id);
  const named = (names: string[]) => listOf(names.map((name) => scrubber.scrub(name)));
  // The audit does not say which of them are from a hidden turn.
  const shown = (names: string[]) =>
    hasHiddenTurn && names.length > 0 ? String(names.length) : named(names);
  const lines = {
    User: inertCode(record.owner),
    Agent: inertCode(record.agent),
    Model: models.length > 0 || chosen ? named(models.length > 0 ? models : [stringOf(chosen)]) : "not known",
    Verify: await verdictOf(session),
    "Commands refused": shown(refused),
    "Hosts reached":
      config.policy.network === "open" ? "not recorded, since the network is open" : shown(hosts),
    Cost: describeCost(total),
    Session: `[${id}](${consoleUrl(config, address, `sessions/${id}`)})`,
  };
  const items = Object.entries(lines).map(([name, value]) => `- **${name}:** ${value}`);
  return [`${MARK} ${id} -->`, "", "---", "", "Receipt from acp-gateway", "", ...items].join("\n");
}

/** What people have written below the receipt is kept too. */
export function withoutReceipt(body: string): string {
  return body.replace(new RegExp(`^${MARK}[\\s\\S]*?^- \\*\\*Session:.*$`, "m"), "");
}

export function hasReceiptOf(body: string, sessionId: string): boolean {
  return body.includes(`${MARK} ${sessionId} -->`);
}

export function describeCost(usage: Usage | undefined): string {
  if (!usage) return "not counted";
  const tokens = `${(usage.inputTokens + usage.outputTokens).toLocaleString("en-US")} tokens`;
  if (usage.usd === null) return tokens;
  return `${usage.unpricedRequests ? "over " : ""}$${usage.usd.toFixed(usage.usd < 0.1 ? 4 : 2)} for ${tokens}`;
}

async function verdictOf(session: Session): Promise<string> {
  const { repository, records } = checkoutOf(session);
  if (!repository.verify) return "the repository has none";
  const [verified, pushed] = await Promise.all([records.get("verified"), records.get("pushed")]);
  if (!verified || verified.tree !== pushed?.tree) return "not run on these files";
  return `${verified.exitCode === 0 ? "passed" : `failed with status ${verified.exitCode}`} on ${pushed.commit}`;
}

async function decisionsIn({ store }: PullRequestContext, sessionId: string) {
  const [refused, hosts] = [new Set<string>(), new Set<string>()];
  let hasHiddenTurn = false;
  const note = ({ event, decision, subject: { command, title, kind, host } }: AuditRecord) => {
    if (event === "permission" && decision === "deny") refused.add(stringOf(command ?? title ?? kind));
    if (event === "network" && decision === "allow") hosts.add(stringOf(host));
    hasHiddenTurn ||= event === "hidden_prompt";
  };
  let cursor: number | undefined;
  do {
    const page = await store.audit.list({ sessionId, cursor, limit: RECORDS_PER_READ });
    page.records.forEach(note);
    cursor = page.nextCursor;
  } while (cursor !== undefined);
  return { refused: [...refused], hosts: [...hosts], hasHiddenTurn };
}

function listOf(names: string[]): string {
  const more = names.length > MAX_NAMED ? [`and ${names.length - MAX_NAMED} more`] : [];
  return [...names.slice(0, MAX_NAMED).map(inertCode), ...more].join(", ") || "none";
}
