import { addUsage, type Usage } from "../../client/usage.ts";
import { auditRecordOf } from "../audit.ts";
import { mirrorName } from "../checkouts/places.ts";
import type { Repository } from "../config/repository-schema.ts";
import type { PullRequest } from "../forges/forge.ts";
import type { PullRequestRow } from "../store/tables/pull-requests.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { PullRequestContext } from "./context.ts";

type Context = Pick<PullRequestContext, "store" | "audit">;

export async function noteOpened(
  context: Context,
  repository: Repository,
  session: SessionRecord,
  { number, url }: PullRequest,
): Promise<void> {
  const { id: sessionId, owner, agent } = session;
  const row: PullRequestRow = {
    ...{ remote: mirrorName(repository), repository: repository.name, number, url, owner, agent, sessionId },
    ...{ state: "open", openedAt: Date.now(), usd: null, endedAt: null },
    chargedSince: await chargedSince(context, session),
  };
  await noteState(context, row, "open");
  audit(context, row, "open", owner);
}

/** Stores its state, and what it has cost by now. */
export async function noteState(
  context: Context,
  row: PullRequestRow,
  state: PullRequest["state"],
): Promise<void> {
  const { owner: user, sessionId, chargedSince: since } = row;
  const [total] = await context.store.usage.report({ groupBy: [], user, sessionId, since });
  const endedAt = state === "open" ? null : Date.now();
  await context.store.pullRequests.save({ ...row, state, endedAt, usd: total?.usd ?? null });
  if (state !== row.state)
    audit(context, row, { open: "reopen", merged: "merge", closed: "close" }[state], "forge");
}

/** The models that a session has used for its present pull request, and what that has cost. */
export async function usageOf(
  context: Context,
  session: SessionRecord,
): Promise<{ models: string[]; total?: Usage }> {
  const query = { user: session.owner, sessionId: session.id, since: await chargedSince(context, session) };
  const rows = await context.store.usage.report({ ...query, groupBy: ["model"] });
  return {
    models: rows.map(({ model }) => String(model)),
    total: rows.reduce<Usage | undefined>(addUsage, undefined),
  };
}

/** A session can go on to a second pull request, which does not pay for the first. */
async function chargedSince({ store }: Context, { id, createdAt }: SessionRecord): Promise<number> {
  const latest = await store.pullRequests.latestOf(id);
  return latest?.endedAt ?? latest?.chargedSince ?? createdAt;
}

function audit({ audit }: Context, row: PullRequestRow, action: string, by: string): void {
  const { owner, agent, sessionId: id, number, url } = row;
  const entry = {
    event: "pull_request",
    decision: "allow",
    by,
    rule: "",
    subject: { action, number, url },
  } as const;
  audit(auditRecordOf({ owner, agent, id }, entry));
}
