import type { FormEvent } from "react";
import type { Changes, Checkout } from "../../client/checkouts.ts";
import type { Session } from "../../client/sessions.ts";
import { useRepository } from "../api/checkouts.ts";
import { refusedWith } from "../api/request.ts";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { PullRequestFields } from "./pull-request.tsx";
import type { Pushing, PushRoute } from "./use-pushing.ts";

interface Props {
  route: PushRoute;
  session: Session;
  checkout: Checkout;
  /** Those on the page. No others are pushed. */
  changes: Changes;
  pushing: Pushing;
}

const STALE =
  "The files changed while you read them, so nothing was pushed. Read the new changes below, and push again.";

/** Pushes to a branch, and may then open or update its pull request. */
export function Push({ route, session, checkout, changes, pushing }: Props) {
  const { tree, leftOut, pullRequest } = changes;
  const { typed, type, push, cancel } = pushing;
  const allowed = useRepository(checkout.repository)?.pushBranches;
  const { branch = checkout.branch, message = session.title ?? "", title, body, draft } = typed;
  const review = JSON.stringify([tree, leftOut]);
  const leaveOut = typed.leavesOutOf === review;
  const isUpdate = pullRequest?.state === "open" && branch.trim() === checkout.branch;
  const action = route === "push" ? "Push" : `${isUpdate ? "Update" : "Open"} the pull request`;

  function onSubmit(event: FormEvent) {
    event.preventDefault();
    const text =
      route === "push" ? { message: filled(message) } : { title: filled(title), body: filled(body), draft };
    push.mutate({ route, branch: filled(branch), tree, leaveOut, ...text });
  }

  return (
    <form
      className="card stack push"
      aria-label={route === "push" ? "Push" : "Pull request"}
      onSubmit={onSubmit}
    >
      <p className="muted">
        This pushes the changes below, and no others, to {checkout.repository}, never by force.
      </p>
      {route === "push" ? (
        <label className="field">
          Commit message
          <textarea dir="auto" value={message} onChange={({ target }) => type({ message: target.value })} />
        </label>
      ) : (
        <PullRequestFields sessionTitle={session.title} isUpdate={isUpdate} typed={typed} type={type} />
      )}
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
          disabled={push.isPending || session.state === "running" || (leftOut.length > 0 && !leaveOut)}
        >
          {action}
        </button>
        {push.isPending && <Working>Pushing…</Working>}
        {/* A push from before a reload can still hold the session. */}
        {(push.isPending || refusedWith(push.error, "session_busy")) && (
          <Button onClick={() => cancel.mutate()}>
            {push.isPending ? "Cancel" : "Cancel what is at work"}
          </Button>
        )}
      </div>
      <Notice error={refusedWith(push.error, "changes_moved") ? STALE : push.error} />
      {push.isPending && <Notice error={cancel.error} />}
    </form>
  );
}

function filled(text: string | undefined): string | undefined {
  return text?.trim() || undefined;
}
