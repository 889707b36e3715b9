import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import type { Changes, Checkout, Pushed } from "../../client/checkouts.ts";
import type { Session } from "../../client/sessions.ts";
import { SLOW_MS, useRepositories } from "../api/checkouts.ts";
import { refresh } from "../api/queries.ts";
import { read, refusedWith, sessionPath } from "../api/request.ts";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";

interface Fields {
  branch?: string;
  message?: string;
  /** The review in which the user agreed to do without the left-out work. A later one asks again. */
  leavesOutOf?: string;
}

export type Pushing = ReturnType<typeof usePushing>;

/** The session's page keeps this, so that a look at another tab loses neither what was typed nor the answer. */
export function usePushing(sessionId: string) {
  const [isOpen, setOpen] = useState(false);
  const [typed, setTyped] = useState<Fields>({});
  // Another branch may get other files, so the page then shows those.
  const [reviewedBranch, setReviewedBranch] = useState<string>();
  const push = useMutation({
    mutationFn: (json: { branch?: string; message?: string; tree: string; leaveOut: boolean }) =>
      read<Pushed>(`${sessionPath(sessionId)}/push`, { method: "POST", json, timeout: SLOW_MS }),
    onSettled: (_pushed, error, { branch }) => {
      if (!error) setOpen(false);
      setReviewedBranch(refusedWith(error, "changes_moved") ? branch : undefined);
      return refresh("files", "sessions");
    },
  });
  const type = (fields: Fields) => setTyped({ ...typed, ...fields });
  return { isOpen, toggle: () => setOpen(!isOpen), typed, type, push, reviewedBranch };
}

interface Props {
  session: Session;
  checkout: Checkout;
  /** Those on the page. No others are pushed. */
  changes: Changes;
  pushing: Pushing;
}

const STALE =
  "The files changed while you read them, so nothing was pushed. Read the new changes below, and push again.";

export function Push({
  session,
  checkout,
  changes: { tree, leftOut },
  pushing: { typed, type, push },
}: Props) {
  const allowed = useRepositories()?.find(({ name }) => name === checkout.repository)?.pushBranches;
  const { branch = checkout.branch, message = session.title ?? "" } = typed;
  const review = JSON.stringify([tree, leftOut]);
  const leaveOut = typed.leavesOutOf === review;
  const { mutate, error, isPending } = push;
  return (
    <form
      className="card stack push"
      aria-label="Push"
      onSubmit={(event) => {
        event.preventDefault();
        mutate({ branch: branch.trim() || undefined, message: message.trim() || undefined, tree, leaveOut });
      }}
    >
      <p className="muted">
        This pushes the changes below, and no others, to {checkout.repository}, never by force.
      </p>
      <label className="field">
        Branch
        <input
          value={branch}
          onChange={({ target }) => type({ branch: target.value })}
          autoCapitalize="off"
          spellCheck={false}
        />
        {allowed && <small>It must match {allowed.join(" or ")}</small>}
      </label>
      <label className="field">
        Commit message
        <textarea dir="auto" value={message} onChange={({ target }) => type({ message: target.value })} />
      </label>
      {leftOut.length > 0 && (
        <label className="row">
          <input
            type="checkbox"
            checked={leaveOut}
            onChange={() => type({ leavesOutOf: leaveOut ? undefined : review })}
          />
          Push without the work that is left out
        </label>
      )}
      <div className="row wrap">
        <button
          type="submit"
          className="button primary"
          disabled={isPending || session.state === "running" || (leftOut.length > 0 && !leaveOut)}
        >
          Push
        </button>
        {isPending && <Working>Pushing…</Working>}
      </div>
      <Notice error={refusedWith(error, "changes_moved") ? STALE : error} />
    </form>
  );
}
