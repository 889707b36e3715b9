import { Inbox } from "lucide-react";
import { useMemo } from "react";
import { useApprovals, useSession } from "../api/queries.ts";
import type { Approval, Me } from "../api/types.ts";
import { permissionOf, RequestCard } from "../chat/request.tsx";
import { Folder } from "../content/short-path.ts";
import { Age } from "../parts/age.tsx";
import { Empty } from "../parts/empty.tsx";
import { Page } from "../parts/page.tsx";
import { sessionLink } from "../shell/route.ts";

export function ApprovalsPage({ me }: { me: Me }) {
  const { data: approvals } = useApprovals();
  return (
    <Page
      title="Approvals"
      about={`Permission requests from ${me.admin ? "every user's" : "your"} sessions, oldest first.`}
    >
      {approvals?.length === 0 && (
        <Empty icon={Inbox} title="Nothing waits for you">
          When an agent asks for permission, its request appears here, whichever client began the session.
        </Empty>
      )}
      {approvals?.map((approval) => (
        <Waiting key={approval.id} approval={approval} />
      ))}
    </Page>
  );
}

function Waiting({ approval }: { approval: Approval }) {
  const { sessionId, user, agent, askedAt } = approval;
  const { data: session } = useSession(sessionId, { isLive: false });
  const permission = useMemo(() => permissionOf(approval), [approval]);
  return (
    <Folder value={session?.cwd}>
      <RequestCard permission={permission}>
        {agent} for {user} · <Age of={askedAt} /> ·{" "}
        <a href={sessionLink(sessionId)}>{session?.title || "Open the session"}</a>
      </RequestCard>
    </Folder>
  );
}
