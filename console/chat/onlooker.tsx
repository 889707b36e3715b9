import { useMutation } from "@tanstack/react-query";
import { Eye } from "lucide-react";
import { useRef } from "react";
import { refresh, useHistory } from "../api/queries.ts";
import { request, sessionPath } from "../api/request.ts";
import type { Session } from "../api/types.ts";
import { Notice } from "../parts/notice.tsx";
import { Scroller } from "./scroller.tsx";
import { Turns } from "./turns.tsx";

/** Another user's session, which an admin may read and stop, but not join. */
export function Onlooker({ session }: { session: Session }) {
  const { id, user, cwd } = session;
  const { data: turns = [], error, hasNextPage, fetchNextPage } = useHistory(session);
  const scroller = useRef<HTMLElement>(null);
  const stop = useMutation({
    mutationFn: () => request(`${sessionPath(id)}/cancel`, { method: "POST" }),
    onSuccess: () => refresh("sessions"),
  });
  const running = turns.at(-1)?.running ?? false;
  return (
    <>
      <Scroller
        ref={scroller}
        loadOlder={hasNextPage ? () => fetchNextPage() : undefined}
        oldest={turns[0]?.number}
      >
        <Turns sessionId={id} cwd={cwd} turns={turns} running={running} permissions={[]} />
      </Scroller>
      <div className="dock">
        <Notice error={stop.error ?? error} />
        <div className="card row onlooker">
          <Eye className="muted" />
          <span className="grow muted">Only {user} can write in this session.</span>
          {running && (
            <button type="button" className="button" disabled={stop.isPending} onClick={() => stop.mutate()}>
              Stop
            </button>
          )}
        </div>
      </div>
    </>
  );
}
