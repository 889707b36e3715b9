import { Eye } from "lucide-react";
import { useRef } from "react";
import type { Session } from "../../client/sessions.ts";
import { refresh } from "../api/queries.ts";
import { request, sessionPath } from "../api/request.ts";
import { useHistory } from "../api/sessions.ts";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { UserLabel } from "../parts/user.tsx";
import { Scroller } from "./scroller.tsx";
import { Turns } from "./turns.tsx";
import { useStop } from "./use-chat.ts";

/** Another user's session, which a viewer may read and an admin may also stop. Neither can join it. */
export function Onlooker({ session, mayStop }: { session: Session; mayStop: boolean }) {
  const { id, user, cwd, checkout } = session;
  const { data: turns = [], error, hasNextPage, fetchNextPage } = useHistory(session);
  const scroller = useRef<HTMLElement>(null);
  const {
    stop,
    isStopping,
    error: stopError,
  } = useStop(turns.at(-1), () =>
    request(`${sessionPath(id)}/cancel`, { method: "POST" }).then(() => refresh("sessions")),
  );
  const running = turns.at(-1)?.running ?? false;
  return (
    <>
      <Scroller
        ref={scroller}
        loadOlder={hasNextPage ? () => fetchNextPage() : undefined}
        oldest={turns[0]?.number}
      >
        <Turns
          sessionId={id}
          cwd={cwd}
          checkout={checkout}
          turns={turns}
          running={running}
          isStopping={isStopping}
        />
      </Scroller>
      <div className="dock">
        <Notice error={stopError ?? error} />
        <div className="card row onlooker">
          <Eye className="muted" />
          <span className="grow muted">
            Only <UserLabel of={user} /> can write in this session.
          </span>
          {running && mayStop && (
            <Button disabled={isStopping} onClick={stop}>
              Stop
            </Button>
          )}
        </div>
      </div>
    </>
  );
}
