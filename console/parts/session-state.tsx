import type { Session } from "../../client/sessions.ts";
import { useApprovals } from "../api/approvals.ts";
import { Badge } from "./badge.tsx";

/** A turn that waits for a person is not shown as running. */
export function SessionState({ id, state }: Pick<Session, "id" | "state">) {
  const isWaiting = useApprovals().data?.some(({ sessionId }) => sessionId === id);
  return <Badge word={isWaiting ? "waiting" : state} />;
}
