import { GitCommitHorizontal, TriangleAlert } from "lucide-react";
import { type Changes, type Commit, LEFT_OUT_BECAUSE, type LeftOut } from "../../client/checkouts.ts";
import { Fold } from "../parts/controls/fold.tsx";
import { Notice } from "../parts/notice.tsx";
import { plural } from "../parts/plural.ts";
import { useMore } from "../parts/use-more.tsx";
import { PullRequestRemark } from "./pull-request.tsx";
import { PushedRemark, VerifiedRemark } from "./remarks.tsx";

const LINES_AT_ONCE = 20;
/** The page says these in its own words. */
const SHOWN_ELSEWHERE = ["work_left_out", "nothing_to_push"];

/** What a push would publish besides the files, what it would lack, and how it has fared so far. */
export function Review({ tree, commits, leftOut, refusal, verify, pushed, pullRequest }: Changes) {
  return (
    <>
      {refusal && !SHOWN_ELSEWHERE.includes(refusal.code) && <Notice error={refusal} />}
      {leftOut.length > 0 && <LeftOutWork paths={leftOut} />}
      {(verify || pushed || pullRequest || commits.length > 0) && (
        <section className="review" aria-label="Review">
          {commits.length > 0 && <Commits commits={commits} />}
          {verify && <VerifiedRemark {...verify} isStale={verify.tree !== tree} />}
          {pushed && <PushedRemark {...pushed} isStale={pushed.tree !== tree} />}
          {pullRequest && <PullRequestRemark {...pullRequest} />}
        </section>
      )}
    </>
  );
}

function LeftOutWork({ paths }: { paths: LeftOut[] }) {
  const { shown, more } = useMore(paths, LINES_AT_ONCE);
  return (
    <section className="card left-out" aria-label="Left out">
      <p className="row warn">
        <TriangleAlert /> A push would lack this work
      </p>
      {shown.map(({ path, reason }) => (
        <p key={path} className="muted">
          <span className="path">{path}</span> {LEFT_OUT_BECAUSE[reason]}
        </p>
      ))}
      {more}
    </section>
  );
}

function Commits({ commits }: { commits: Commit[] }) {
  const { shown, more } = useMore(commits, LINES_AT_ONCE);
  const summary = (
    <>
      <GitCommitHorizontal /> {plural(commits.length, "commit")} to push
    </>
  );
  return (
    <Fold className="aside commits" summary={summary} startsOpen>
      {shown.map(({ id, subject, author }) => (
        <p key={id} className="row">
          <code title={id}>{id.slice(0, 8)}</code>
          <span className="grow clip subject" dir="auto" title={subject}>
            {subject}
          </span>
          <span className="clip" title={author}>
            {author.replace(/ <.*/, "")}
          </span>
        </p>
      ))}
      {more}
    </Fold>
  );
}
