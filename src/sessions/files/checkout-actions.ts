import type { ChangedFile, Pushed, Undone, Verified } from "../../../client/checkouts.ts";
import { GATEWAY } from "../../../client/methods.ts";
import { onAbort } from "../../async/waiting.ts";
import type { Checkout } from "../../checkouts/checkout.ts";
import type { UndoResult } from "../../checkouts/records.ts";
import { branchNamed, mayPushTo } from "../../checkouts/repositories.ts";
import { isRefusal, logIfFault, Refusal } from "../../rpc/errors.ts";
import { noticeEntry } from "../log/entries.ts";
import type { Session } from "../session.ts";

const FILES_IN_A_NOTE = 50;

export function checkoutOf({ checkout }: Session): Checkout {
  if (checkout) return checkout;
  throw new Refusal("no_checkout", "This session has no checkout. Open one that names a repository.");
}

/** Finishes what a crash has cut short in the session's checkout, unless other work there is about to. */
export async function settle(session: Session): Promise<void> {
  const { checkout, record, fileOperation } = session;
  if (record.state === "running" || session.turn || fileOperation || !(await checkout?.isUnsettled())) return;
  await session
    .betweenTurns(async () => checkout?.settle())
    .catch((error: unknown) => {
      if (!isRefusal(error, "session_busy")) throw error;
    });
}

/** Takes back the turns from `turn` on or, with `redo`, the last undo. */
export function undo(session: Session, wish: { turn?: number; redo?: boolean }): Promise<Undone> {
  const checkout = checkoutOf(session);
  return session.betweenTurns(async (writer) => {
    const turn = wish.redo ? undefined : (wish.turn ?? session.record.turns);
    const cut = await checkout.settle();
    const isSentAgain = cut && (cut.redo ? turn === undefined : turn === cut.turn);
    const undone = isSentAgain ? cut : await checkout.undo(turn);
    await writer.flushed();
    return { turn: undone.turn, files: undone.files, clashes: undone.clashes };
  });
}

/** Runs the repository's `verify`, if it has one. Meanwhile the session is `running`, and a cancel stops it. */
export async function verify(
  session: Session,
  signal: AbortSignal,
  options?: { endsRun: boolean },
): Promise<Verified | undefined> {
  const checkout = checkoutOf(session);
  const { stopped } = session;
  const command = checkout.repository.verify;
  if (!command) return undefined;
  return session.betweenTurns(async (writer, cancel) => {
    using _watch = onAbort(signal, (reason) => cancel.abort(reason));
    await checkout.settle();
    const { state } = session.record;
    writer.setState("running");
    try {
      await writer.flushed();
      const verified = await checkout.verify(command, cancel.signal);
      writer.add(noticeEntry(GATEWAY.verified, { sessionId: session.id, ...verified }));
      return verified;
    } finally {
      // A shutdown may have cut the clean-up. The next start finishes it for a session that is `running`.
      if (!stopped.aborted) writer.setState(state);
      await writer.flushed().catch(logIfFault);
    }
  }, options);
}

/** A cancel of the session stops it, as does the signal. What it has sent by then may still arrive. */
export function push(
  session: Session,
  wish: { branch?: string; message?: string; tree?: string; leaveOut?: boolean },
  options?: { endsRun: boolean; signal?: AbortSignal },
): Promise<Pushed> {
  const checkout = checkoutOf(session);
  const { record, details } = session;
  const { repository } = checkout;
  const branch = branchNamed(wish.branch) ?? checkout.info.branch;
  const rule = `repositories.${repository.name}.pushBranches`;
  const audit = (decision: string, by: string, commit?: string) => {
    const subject = { repository: repository.name, branch, commit };
    session.audit({ event: "push", decision, by, rule, subject });
  };
  if (!mayPushTo(repository, branch)) {
    audit("deny", "policy");
    const message = `The branch ${branch} matches nothing in ${rule}: [${repository.pushBranches.join(", ")}]. Name one that does.`;
    throw new Refusal("policy_denied", message, { rule });
  }
  return session.betweenTurns(async (writer, cancel) => {
    using _watch = onAbort(options?.signal, (reason) => cancel.abort(reason));
    await checkout.settle();
    const commit = await checkout.push({ ...wish, branch }, cancel.signal).catch((error: unknown) => {
      if (!cancel.signal.aborted) throw error;
      audit("cancelled", "cancel");
      const message = `The push was cancelled. It may have reached ${branch} all the same, and pushing again is safe.`;
      throw new Refusal("request_cancelled", message);
    });
    details.addNote(
      `[The user has pushed the work to the branch ${branch} of origin. What you had not committed went as one commit, so run git status before you rely on HEAD.]`,
    );
    audit("allow", record.owner, commit);
    writer.add(noticeEntry(GATEWAY.pushed, { sessionId: session.id, branch, commit }));
    await writer.flushed();
    return { branch, commit };
  }, options);
}

/** Tells the session's clients, and its agent with the next prompt. */
export function announceUndo({ record, log, details }: Session, { turn, redo, files, clashes }: UndoResult) {
  const { id: sessionId, turns } = record;
  log.writer?.add(
    noticeEntry(GATEWAY.undone, { sessionId, turn, redo, clashes: clashes?.slice(0, FILES_IN_A_NOTE) }),
  );
  details.addNote(undoNote(turns - turn + 1, redo, files));
}

function undoNote(turns: number, redo: boolean | undefined, files: ChangedFile[]): string {
  const what = redo
    ? "The user has taken back their last undo"
    : `The user has put the files back as they were before your last ${turns === 1 ? "turn" : `${turns} turns`}`;
  const names = files.slice(0, FILES_IN_A_NOTE).map(({ path }) => JSON.stringify(path));
  const list = [...names, ...(files.length > names.length ? ["and more"] : [])].join(", ") || "none";
  return `[${what}, and with them git's HEAD, branches, index and .git/info/exclude. Read these files again before you rely on them: ${list}]`;
}
