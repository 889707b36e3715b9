import { LoaderCircle } from "lucide-react";
import { useMemo } from "react";
import type { ChatSnapshot, Part } from "../../client/index.ts";
import { useApprovals } from "../api/queries.ts";
import { Folder } from "../content/short-path.ts";
import { PartView } from "./part.tsx";
import { permissionOf, RequestCard } from "./request.tsx";
import { TurnView } from "./turn.tsx";

type Props = Pick<ChatSnapshot, "sessionId" | "cwd" | "turns" | "sending" | "running" | "permissions">;

/** A conversation, and below it whatever it waits for. */
export function Turns({ sessionId, cwd, turns, sending, running, permissions }: Props) {
  // The gateway asks one client only, so any other finds the request in the inbox.
  const { data: inbox } = useApprovals();
  const listed = useMemo(
    () => inbox?.filter((each) => each.sessionId === sessionId).map(permissionOf) ?? [],
    [inbox, sessionId],
  );
  const waiting = permissions.length > 0 ? permissions : listed;
  const isAsked = (part: Part) =>
    part.type === "tool" && waiting.some(({ toolCall }) => toolCall.id === part.toolCall.id);
  return (
    <Folder value={cwd}>
      {turns.map((turn) => (
        <TurnView key={turn.number} turn={turn} omit={turn.running ? isAsked : undefined} />
      ))}
      {sending && <PartView part={{ type: "user", content: sending }} isLive />}
      {waiting.map((permission, index) => (
        <RequestCard key={`${index} ${permission.toolCall.id}`} permission={permission} />
      ))}
      {running && waiting.length === 0 && (
        <p className="remark" role="status">
          <LoaderCircle className="spin" /> Working…
        </p>
      )}
    </Folder>
  );
}
