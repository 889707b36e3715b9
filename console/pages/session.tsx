import { useMutation } from "@tanstack/react-query";
import { SearchX, Trash2 } from "lucide-react";
import { refresh, useSession } from "../api/queries.ts";
import { failedWith, request, sessionPath } from "../api/request.ts";
import type { Me } from "../api/types.ts";
import { Chat } from "../chat/chat.tsx";
import { Onlooker } from "../chat/onlooker.tsx";
import { Empty } from "../parts/empty.tsx";
import { IconButton } from "../parts/icon-button.tsx";
import { Notice } from "../parts/notice.tsx";
import { SessionState } from "../parts/session-state.tsx";
import { sessionLink } from "../shell/route.ts";
import { Trace } from "./trace.tsx";

export function SessionPage({ me, id, tab }: { me: Me; id: string; tab?: string }) {
  const { data: session, error, refetch } = useSession(id);
  const removal = useMutation({
    mutationFn: () => request(sessionPath(id), { method: "DELETE" }),
    onSuccess: () => {
      location.replace("#/sessions");
      refresh("sessions");
    },
  });
  if (failedWith(error, 404)) {
    return (
      <Empty icon={SearchX} title="There is no such session">
        It may have been deleted, or be another user's. <a href="#/sessions">See your sessions</a>.
      </Empty>
    );
  }
  if (!session) return <Notice error={error} retry={refetch} />;

  const isOwn = session.user === me.name;
  const isTrace = tab === "trace";
  const isInWorkspace = isOwn && `${session.cwd}/`.startsWith(`${me.workspace}/`);
  const place = isInWorkspace ? `workspace${session.cwd.slice(me.workspace.length)}` : session.user;
  return (
    <div className="session">
      <header>
        <div className="grow">
          <h1 className="clip">{session.title || "Untitled"}</h1>
          <small className="clip" title={session.cwd}>
            {session.agent} · {place}
          </small>
        </div>
        <SessionState {...session} />
        <nav className="tabs" aria-label="Views">
          <a href={sessionLink(id)} aria-current={!isTrace && "page"}>
            Chat
          </a>
          <a href={`${sessionLink(id)}/trace`} aria-current={isTrace && "page"}>
            Trace
          </a>
        </nav>
        <IconButton
          icon={Trash2}
          label="Delete the session"
          onClick={() => confirm("Delete this session and its history for good?") && removal.mutate()}
        />
      </header>
      <Notice error={removal.error} />
      {isTrace && <Trace session={session} />}
      {/* It stays mounted, so that a look at the trace loses no draft. */}
      <div className="chat" hidden={isTrace}>
        {isOwn ? <Chat session={session} /> : <Onlooker session={session} />}
      </div>
    </div>
  );
}
