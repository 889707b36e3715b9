import { FileDiff, MessageSquare, ShieldX } from "lucide-react";
import type { Rejection, Run, RunResult } from "../../client/runs.ts";
import { failedWith } from "../api/request.ts";
import { useSession } from "../api/sessions.ts";
import { Markdown } from "../content/markdown.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { plural } from "../parts/plural.ts";
import { sessionLink } from "../shell/route.ts";
import { Failure } from "./failure.tsx";
import { Outcome } from "./outcome.tsx";
import { Steps } from "./steps.tsx";
import { RunVerdict } from "./verdict.tsx";

/** All that a run holds of one agent's part. */
export function Report({ run, result }: { run: Run; result: RunResult }) {
  const { agent, sessionId, checkout, rejected, text, truncated } = result;
  return (
    <section className="card column" aria-label={agent}>
      <header className="row">
        <h2 className="grow clip" title={agent}>
          {agent}
        </h2>
        <RunVerdict result={result} />
      </header>
      <Outcome {...result} />
      <div className="thread">
        <Failure {...result} />
        <Steps run={run} result={result} />
        {rejected.length > 0 && <Rejected calls={rejected} />}
        {text && (
          <Fold className="aside reply" summary="What the agent said" startsOpen>
            <Markdown text={text} />
          </Fold>
        )}
        {truncated && (
          <small>Some of this result is left out. Its session has all of it, unless that was deleted.</small>
        )}
        {sessionId && <SessionLinks id={sessionId} hasChanges={checkout !== undefined} />}
      </div>
    </section>
  );
}

function SessionLinks({ id, hasChanges }: { id: string; hasChanges: boolean }) {
  if (failedWith(useSession(id, { isLive: false }).error, 404))
    return <p className="muted">Its session has been deleted, with the prompt and the reply.</p>;
  return (
    <div className="row wrap">
      <a className="button" href={sessionLink(id)}>
        <MessageSquare /> Open the chat
      </a>
      {hasChanges && (
        <a className="button" href={sessionLink(id, "changes")}>
          <FileDiff /> Review the changes
        </a>
      )}
    </div>
  );
}

function Rejected({ calls }: { calls: Rejection[] }) {
  const summary = (
    <>
      <ShieldX className="warn" /> {plural(calls.length, "request")} of the agent's{" "}
      {calls.length === 1 ? "was" : "were"} rejected
    </>
  );
  return (
    <Fold className="aside" summary={summary} startsOpen>
      {calls.map(({ title, kind, by, rule }, index) => (
        <p key={index}>
          <code>{title ?? kind}</code>{" "}
          {by === "unattended" ? "needs an approval, and a run has nobody to ask" : `by ${by}, under ${rule}`}
        </p>
      ))}
    </Fold>
  );
}
