import type { PermissionOption } from "@agentclientprotocol/sdk";
import { Inbox } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import type { Approval } from "../../client/sessions.ts";
import type { Me } from "../../client/tokens.ts";
import { useApprovals, useOutcome } from "../api/approvals.ts";
import { useLabel } from "../api/people.ts";
import { useSession } from "../api/sessions.ts";
import { permissionOf, RequestCard } from "../chat/request.tsx";
import { lostAnswer, Verdict } from "../chat/verdict.tsx";
import { Folder } from "../content/short-path.ts";
import { Age } from "../parts/age.tsx";
import { Empty } from "../parts/empty.tsx";
import { Page } from "../parts/page.tsx";
import { Title } from "../parts/title.tsx";
import { type Held, useHeld } from "../parts/use-held.ts";
import { UserLabel } from "../parts/user.tsx";
import { HAS_KEYBOARD } from "../shell/focus.ts";
import { sessionLink } from "../shell/route.ts";

/** How long the requests that have ended stay, unless the pointer is on the list. */
const ENDED_MS = 15_000;
const NONE: Approval[] = [];

export function ApprovalsPage({ me }: { me: Me }) {
  const { data: approvals } = useApprovals();
  const { held, release } = useHeld(approvals ?? NONE, ({ id }) => id);
  const list = useRef<HTMLDivElement>(null);
  const ended = held.filter(({ isGone }) => isGone).length;
  useEffect(() => {
    if (ended === 0) return;
    const isAimedAt = () => HAS_KEYBOARD && list.current?.matches(":hover");
    const timer = setInterval(() => isAimedAt() || release(), ENDED_MS);
    return () => clearInterval(timer);
  }, [ended, release]);

  return (
    <Page
      title="Approvals"
      about={`Permission requests from ${me.admin ? "every user's" : "your"} sessions, oldest first.`}
    >
      <div ref={list} className="requests">
        {held.map((entry, index) => (
          <Request key={entry.serial} me={me} place={index} entry={entry} />
        ))}
      </div>
      {approvals?.length === 0 && (
        <Empty icon={Inbox} title="Nothing waits for you">
          When an agent asks for permission, its request appears here, whichever client began the session.
        </Empty>
      )}
    </Page>
  );
}

function Request({ me, place, entry }: { me: Me; place: number; entry: Held<Approval> }) {
  const { item: approval, isGone } = entry;
  const { sessionId, user, agent, askedAt } = approval;
  const { data: session } = useSession(sessionId, { isLive: false });
  const permission = useMemo(() => permissionOf(approval), [approval]);
  const [answer, setAnswer] = useState<PermissionOption>();
  const { data: outcome } = useOutcome(approval, isGone);
  const decider = useLabel(outcome?.by);
  const loss = answer && outcome && lostAnswer(me.name, answer, outcome, decider);
  const ending = loss ? (
    <p className="bad" role="alert">
      {loss}
    </p>
  ) : (
    <Verdict outcome={outcome} />
  );
  return (
    <Folder value={session?.cwd}>
      <RequestCard permission={permission} place={place} onAnswer={setAnswer} ending={isGone && ending}>
        <small>
          For{" "}
          <b>
            <UserLabel of={user} />
          </b>
          , from {agent}
        </small>
        <small className="clip">
          <Age of={askedAt} /> ·{" "}
          <a href={sessionLink(sessionId)}>
            <Title of={session?.title ?? "Open the session"} />
          </a>
        </small>
      </RequestCard>
    </Folder>
  );
}
