import { Eye } from "lucide-react";
import { type ReactNode, useRef } from "react";
import type { Session } from "../../client/sessions.ts";
import { refresh } from "../api/queries.ts";
import { request, sessionPath } from "../api/request.ts";
import { useHistory } from "../api/sessions.ts";
import { useCopy } from "../api/sharing.ts";
import { Scroller } from "../chat/scroller.tsx";
import { Turns } from "../chat/turns.tsx";
import { useChat, useJoin, useStop } from "../chat/use-chat.ts";
import { type CheckoutEvent, useCheckoutEvents } from "../checkout/events.ts";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { UserLabel } from "../parts/user.tsx";
import { Working } from "../parts/working.tsx";
import { sessionLink } from "../shell/route.ts";

/** A session that its owner shares, live. */
export function ViewerChat({
  session,
  onCheckoutEvents,
}: {
  session: Session;
  onCheckoutEvents(events: CheckoutEvent[]): void;
}) {
  const { client, chat } = useChat({ sessionId: session.id });
  // The snapshot has the reason why it failed, and the session's page says if it is no longer shared.
  const isAway = useJoin(chat, () => void client.connect().catch(() => refresh("sessions")));
  const scroller = useRef<HTMLElement>(null);
  useCheckoutEvents(chat.turns, onCheckoutEvents);
  return (
    <>
      <Scroller
        ref={scroller}
        loadOlder={chat.hasOlder ? () => client.loadOlder() : undefined}
        oldest={chat.turns[0]?.number}
      >
        <Turns
          sessionId={session.id}
          cwd={session.cwd}
          checkout={session.checkout}
          copiedTurns={session.copiedTurns}
          turns={chat.turns}
          running={chat.running}
        />
      </Scroller>
      <div className="dock">
        {isAway ? <Working>Reconnecting…</Working> : <Notice error={chat.error} />}
        <ReadOnlyBar session={session} isRunning={chat.running} />
      </div>
    </>
  );
}

/** Another user's session for an admin, who cannot join it, and may stop it. */
export function AdminChat({ session }: { session: Session }) {
  const { id, cwd, checkout, copiedTurns } = session;
  const { data: turns = [], error, hasNextPage, fetchNextPage } = useHistory(session);
  const scroller = useRef<HTMLElement>(null);
  const stopping = useStop(turns.at(-1), () =>
    request(`${sessionPath(id)}/cancel`, { method: "POST" }).then(() => refresh("sessions")),
  );
  const { stop, isStopping } = stopping;
  const running = turns.at(-1)?.running ?? false;
  return (
    <>
      <Scroller
        ref={scroller}
        loadOlder={hasNextPage ? () => fetchNextPage() : undefined}
        oldest={turns[0]?.number}
      >
        <Turns sessionId={id} {...{ cwd, checkout, copiedTurns, turns, running, isStopping }} />
      </Scroller>
      <div className="dock">
        <Notice error={stopping.error} />
        <Notice error={error} />
        <ReadOnlyBar session={session} isRunning={running}>
          {running && (
            <Button disabled={isStopping} onClick={stop}>
              Stop
            </Button>
          )}
        </ReadOnlyBar>
      </div>
    </>
  );
}

/** In place of the message box. */
function ReadOnlyBar({
  session,
  isRunning,
  children,
}: {
  session: Session;
  isRunning: boolean;
  children?: ReactNode;
}) {
  const { mutate, error, isPending } = useCopy(session.id);
  const copy = () => mutate(undefined, { onSuccess: ({ id }) => location.assign(sessionLink(id)) });
  return (
    <>
      <Notice error={error} />
      {isPending && <Working>Making your copy. It is listed under Sessions when it is ready.</Working>}
      <div className="card row wrap onlooker">
        <Eye className="muted" />
        <span className="grow muted">
          Only <UserLabel of={session.user} /> can write in this session.
        </span>
        {children}
        <Button
          disabled={isPending || isRunning}
          title={isRunning ? "A copy can be made between turns" : undefined}
          onClick={copy}
        >
          Continue in my own copy
        </Button>
      </div>
    </>
  );
}
