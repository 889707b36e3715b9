import { ArrowUpRight, Square } from "lucide-react";
import type { ReactNode } from "react";
import { hasCode } from "../../client/error.ts";
import type { RunResult } from "../../client/runs.ts";
import { Turns } from "../chat/turns.tsx";
import { useChat, useJoin, useStop } from "../chat/use-chat.ts";
import { VerifiedRemark } from "../checkout/remarks.tsx";
import { Markdown } from "../content/markdown.tsx";
import { IconButton } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { Failure } from "../runs/failure.tsx";
import { Outcome } from "../runs/outcome.tsx";
import { Progress } from "../runs/progress.tsx";
import { sessionLink } from "../shell/route.ts";

/** One agent's part in a comparison. */
export function Column({ result }: { result: RunResult }) {
  const { sessionId } = result;
  return sessionId ? (
    <LiveColumn result={result} sessionId={sessionId} />
  ) : (
    <RecordedColumn result={result} />
  );
}

/** What the run itself holds, for when there is no session to join. */
function RecordedColumn({ result }: { result: RunResult }) {
  const { sessionId, text, stopReason, phase, verify } = result;
  return (
    <Frame result={result}>
      {text && <Markdown text={text} />}
      {verify && <VerifiedRemark {...verify} />}
      <Failure {...result} />
      {stopReason && !sessionId && <p className="remark">Stopped before it began</p>}
      {phase && <Working>{activityOf(result)}</Working>}
      <Progress {...result} />
    </Frame>
  );
}

function LiveColumn({ result, sessionId }: { result: RunResult; sessionId: string }) {
  const { client, chat } = useChat({ sessionId, agent: result.agent });
  // The snapshot has the reason why it failed.
  const isAway = useJoin(chat, () => void client.connect().catch(() => {}));
  const last = chat.turns.at(-1);
  const { stop, isStopping, error } = useStop(last, () => client.cancel());
  // The session is deleted, or another user's, whose run an admin may read.
  if (hasCode(chat.error, "session_not_found")) return <RecordedColumn result={result} />;
  const tools = (
    <>
      {chat.running && <IconButton icon={Square} label="Stop" disabled={isStopping} onClick={stop} />}
      <a
        className="button icon"
        href={sessionLink(sessionId)}
        aria-label="Go on in its session"
        title="Go on in its session"
      >
        <ArrowUpRight />
      </a>
    </>
  );
  return (
    <Frame result={result} tools={tools}>
      <Turns {...chat} isStopping={isStopping} isBrief />
      {result.phase && !chat.running && <Working>{activityOf(result)}</Working>}
      <Progress {...result} />
      {isAway ? <Working>Reconnecting…</Working> : <Notice error={error ?? chat.error} />}
      {!chat.turns.some((turn) => turn.error) && <Failure {...result} />}
    </Frame>
  );
}

function Frame({ result, tools, children }: { result: RunResult; tools?: ReactNode; children: ReactNode }) {
  return (
    <section className="card column" aria-label={result.agent}>
      <header className="row">
        <h2 className="grow clip" title={result.agent}>
          {result.agent}
        </h2>
        {tools}
      </header>
      <Outcome {...result} />
      <div className="thread">{children}</div>
    </section>
  );
}

function activityOf({ agent, sessionId, phase = "turn" }: RunResult): string {
  const turn = sessionId ? "Working…" : `Starting ${agent}…`;
  return {
    queued: "In the queue…",
    checkout: "Making its checkout…",
    turn,
    verify: "Checking the result…",
    push: "Pushing…",
  }[phase];
}
