import { useMutation } from "@tanstack/react-query";
import { SearchX, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { useCallback, useState } from "react";
import type { Session } from "../../client/sessions.ts";
import type { Me } from "../../client/tokens.ts";
import { refresh } from "../api/queries.ts";
import { failedWith, request, sessionPath } from "../api/request.ts";
import { useSession } from "../api/sessions.ts";
import { useSessionUsage } from "../api/usage.ts";
import { Chat } from "../chat/chat.tsx";
import { Changes } from "../checkout/changes.tsx";
import type { CheckoutEvent } from "../checkout/events.ts";
import { Files } from "../checkout/files.tsx";
import { PullRequestLink } from "../checkout/pull-request.tsx";
import { usePushing } from "../checkout/use-pushing.ts";
import { useUploads } from "../checkout/use-uploads.ts";
import { IconButton } from "../parts/controls/button.tsx";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { SessionState } from "../parts/session-state.tsx";
import { Title } from "../parts/title.tsx";
import { UserLabel } from "../parts/user.tsx";
import { AdminChat, ViewerChat } from "../sharing/onlooker.tsx";
import { Share } from "../sharing/share.tsx";
import { sessionLink } from "../shell/route.ts";
import { Terminal } from "../terminal/terminal.tsx";
import { inBrief } from "../usage/amounts.ts";
import { Trace } from "./trace.tsx";

const TABS = [
  [undefined, "Chat"],
  ["changes", "Changes"],
  ["files", "Files"],
  ["terminal", "Terminal"],
  ["trace", "Trace"],
] as const;

export function SessionPage({ me, id, tab }: { me: Me; id: string; tab?: string }) {
  const { data: session, error, refetch } = useSession(id);
  const usage = useSessionUsage(id);
  const pushing = usePushing(id);
  const uploads = useUploads(id);
  const [events, setEvents] = useState<CheckoutEvent[]>([]);
  const [hasTerminal, setHasTerminal] = useState(false);
  if (tab === "terminal" && !hasTerminal) setHasTerminal(true);
  const onCheckoutEvents = useCallback((latest: CheckoutEvent[]) => {
    setEvents(latest);
    if (latest.length > 0) refresh("files", "sessions");
  }, []);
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
        It may have been deleted, or be another user's that is not shared with you.{" "}
        <a href="#/sessions">See your sessions</a>.
      </Empty>
    );
  }
  if (!session) return <Notice error={error} retry={refetch} />;

  const { checkout } = session;
  const isOwn = session.user === me.name;
  const isViewer = !isOwn && !me.admin;
  const isOffered = { changes: checkout, files: !isViewer, terminal: isOwn, trace: !isViewer };
  const tabs = TABS.filter(([name]) => name === undefined || isOffered[name]);
  const [current] = tabs.find(([name]) => name === tab) ?? [];
  return (
    <div className="session">
      <header>
        <div className="grow">
          <h1>
            <Title of={session.title} className="clip" />
          </h1>
          <small className="clip" title={session.cwd}>
            {session.pullRequest && (
              <>
                <PullRequestLink {...session.pullRequest} /> {session.pullRequest.state} ·{" "}
              </>
            )}
            {session.agent} · {placeOf(session, me)}
            {usage && ` · ${inBrief(usage)}`}
          </small>
        </div>
        <SessionState {...session} />
        <nav className="tabs" aria-label="Views">
          {tabs.map(([name, label]) => (
            <a key={label} href={sessionLink(id, name)} aria-current={name === current && "page"}>
              {label}
            </a>
          ))}
        </nav>
        {isOwn && <Share session={session} />}
        {!isViewer && (
          <IconButton
            icon={Trash2}
            label="Delete the session"
            onClick={() =>
              confirm(`Delete this session${checkout ? ", its checkout" : ""} and its history for good?`) &&
              removal.mutate()
            }
          />
        )}
      </header>
      <Notice error={removal.error} />
      {current === "changes" && checkout && (
        <Changes session={session} checkout={checkout} isOwn={isOwn} events={events} pushing={pushing} />
      )}
      {current === "files" && <Files session={session} isOwn={isOwn} uploads={uploads} />}
      {hasTerminal && isOwn && <Terminal id={id} hidden={current !== "terminal"} />}
      {current === "trace" && <Trace session={session} />}
      {/* It stays mounted, so that it keeps its connection and the other tabs hear of turns. */}
      <div className="chat" hidden={current !== undefined}>
        {isOwn && <Chat session={session} onCheckoutEvents={onCheckoutEvents} />}
        {isViewer && <ViewerChat session={session} onCheckoutEvents={onCheckoutEvents} />}
        {!isOwn && !isViewer && <AdminChat session={session} />}
      </div>
    </div>
  );
}

function placeOf({ user, cwd, checkout }: Session, me: Me): ReactNode {
  const source = checkout && `${checkout.repository} at ${checkout.ref}`;
  if (user !== me.name)
    return (
      <>
        <UserLabel of={user} />
        {source && ` · ${source}`}
      </>
    );
  return (
    source ?? (`${cwd}/`.startsWith(`${me.workspace}/`) ? `workspace${cwd.slice(me.workspace.length)}` : cwd)
  );
}
