import { randomUUID } from "node:crypto";
import path from "node:path";
import { ignore } from "../../async/waiting.ts";
import { checkoutFolder } from "../../checkouts/places.ts";
import { lengthOf } from "../../rpc/limits.ts";
import type { NewSession, SessionRecord } from "../../store/tables/sessions.ts";
import type { User } from "../../users/user.ts";
import type { SessionContext } from "../context.ts";
import { folderIn } from "../files/open-checkout.ts";
import { forViewer } from "../log/entries.ts";
import { checkSessionQuota } from "../quotas.ts";
import { busy, sessionNotFound, shuttingDown } from "../refusals.ts";
import type { Session } from "../session.ts";

/**
 * Stores a session for the user that goes on from this one, and gives its id. Unlike a fork, it has only what a viewer
 * can see: the conversation without its hidden parts, and the changes in a checkout that is set up anew.
 */
export async function storeCopy(
  context: SessionContext,
  user: User,
  source: Session,
  signal: AbortSignal,
): Promise<string> {
  const { store, pools, gate, checkouts, shares } = context;
  if (context.draining) throw shuttingDown();
  const record = await idleRecordOf(context, source);
  const agent = pools.get(user, record.agent).agent.name;
  await checkSessionQuota(store.sessions, user, record.bytes, 1);
  const work = await source.checkout?.work({ user: user.name, signal });
  // Otherwise the files could be those of a turn that the conversation lacks.
  if ((await idleRecordOf(context, source)).turns !== record.turns) throw busy();

  const { cwd } = gate.checkSetup(user, agent, { cwd: "/", mcpServers: [] });
  const copy: NewSession = { id: randomUUID(), owner: user.name, agent, cwd, details: detailsOf(record) };
  const rewrite = async (entries: string[]) => {
    await shares.of(user.name).pacer.admit(lengthOf(entries));
    return entries.map(forViewer);
  };
  if (work) {
    const inside = path.relative(checkoutFolder(work.source), record.cwd);
    const opening = { user, agent, sessionId: copy.id, signal, onProgress: ignore };
    await using _spare = await checkouts.createWith(opening, work, (made) => {
      copy.id = made.sessionId;
      return store.log.copy(record, { ...copy, cwd: folderIn(made, inside) }, rewrite);
    });
  } else await store.log.copy(record, copy, rewrite);
  return copy.id;
}

/** The record in memory runs ahead of the log. */
async function idleRecordOf({ store }: SessionContext, { id }: Session): Promise<SessionRecord> {
  const record = await store.sessions.get(id);
  if (!record) throw sessionNotFound();
  if (record.state === "running") throw busy();
  return record;
}

/** The owner's mode, model and remembered answers are their own choices, and stay behind. */
function detailsOf({ turns, checkout }: SessionRecord): NewSession["details"] {
  const files = checkout
    ? "You are in a new checkout, which has the changes so far as uncommitted work."
    : "You are in their folder now, which has none of the earlier files.";
  return {
    setup: { mcpServers: [] },
    secrets: [],
    settings: {},
    memory: turns > 0 ? "lost" : "empty",
    remembered: [],
    copiedTurns: turns,
    notes: [`[Another user goes on with a copy of this conversation. ${files}]`],
  };
}
