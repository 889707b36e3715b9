import type { PermissionOption } from "@agentclientprotocol/sdk";
import { useMemo, useState } from "react";
import type { ChatSnapshot, Part, Permission, Turn } from "../../client/index.ts";
import type { QueuedPrompt } from "../../client/sessions.ts";
import { useApprovals } from "../api/approvals.ts";
import { useLabel } from "../api/people.ts";
import { useMe } from "../api/queries.ts";
import { Folder } from "../content/short-path.ts";
import { Notice } from "../parts/notice.tsx";
import { useHeld } from "../parts/use-held.ts";
import { Working } from "../parts/working.tsx";
import { PartView } from "./part.tsx";
import { Queue } from "./queue.tsx";
import { permissionOf, RequestCard } from "./request.tsx";
import { TurnView } from "./turn.tsx";
import { lostAnswer, Verdict } from "./verdict.tsx";

type Props = Pick<ChatSnapshot, "sessionId" | "cwd" | "checkout" | "turns" | "sending" | "running"> & {
  queued?: ChatSnapshot["queued"];
  onWithdraw?(queued: QueuedPrompt): void;
  permissions?: readonly Permission[];
  isStopping?: boolean;
  copiedTurns?: number;
  /** Leaves out the line below each turn. */
  isBrief?: boolean;
};

/** A conversation, and below it whatever it waits for. */
export function Turns(props: Props) {
  const { sessionId, cwd, checkout, turns, sending, running, permissions, isStopping, isBrief } = props;
  const { queued = [], copiedTurns = 0 } = props;
  const last = turns.at(-1);
  const cards = useCards(sessionId, permissions);
  const [answer, setAnswer] = useState<{ turn?: number; callId: string; option: PermissionOption }>();
  const user = useMe().data?.name;

  const hasCard = (id?: string) => cards.some(({ item }) => item.toolCall.id === id);
  const isOnCard = (part: Part) =>
    part.type === "tool" ? hasCard(part.toolCall.id) : part.type === "decision" && hasCard(part.toolCallId);
  const isSettled =
    answer &&
    answer.turn === last?.number &&
    !cards.some(({ item, isGone }) => !isGone && item.toolCall.id === answer.callId);
  const outcome = isSettled && outcomeOf(last, answer.callId);
  const decider = useLabel(outcome ? outcome.by : undefined);
  return (
    <Folder value={cwd}>
      {turns.map((turn) => (
        <TurnView
          key={turn.number}
          turn={turn}
          omit={turn.running ? isOnCard : undefined}
          changesIn={checkout && turn.number > copiedTurns ? sessionId : undefined}
          copiedTurns={copiedTurns}
          isBrief={isBrief}
        />
      ))}
      {sending && <PartView part={{ type: "user", content: sending }} isLive />}
      {cards.map(({ serial, item, isGone }) => (
        <RequestCard
          key={serial}
          permission={item}
          place={`${cards.length} ${Boolean(outcome)} ${sending?.length} ${queued.length}`}
          onAnswer={(option) => setAnswer({ turn: last?.number, callId: item.toolCall.id, option })}
          ending={isGone && <Verdict outcome={outcomeOf(last, item.toolCall.id)} />}
        />
      ))}
      {outcome && <Notice error={lostAnswer(user, answer.option, outcome, decider)} />}
      {running && cards.length === 0 && <Working>{isStopping ? "Stopping…" : "Working…"}</Working>}
      <Queue queued={queued} onWithdraw={props.onWithdraw} />
    </Folder>
  );
}

/** The session's requests. One that has ended keeps its place for as long as another waits. */
function useCards(sessionId: string | undefined, permissions: readonly Permission[] | undefined) {
  // The gateway asks one client only, so any other finds the request in the inbox.
  const { data: inbox } = useApprovals();
  const listed = useMemo(
    () => inbox?.filter((each) => each.sessionId === sessionId).map(permissionOf) ?? [],
    [inbox, sessionId],
  );
  const { held, release } = useHeld(
    permissions?.length ? permissions : listed,
    ({ toolCall }) => toolCall.id,
  );
  if (held.length > 0 && held.every(({ isGone }) => isGone)) release();
  return held;
}

function outcomeOf(turn: Turn | undefined, callId: string) {
  return turn?.parts
    .filter((part) => part.type === "decision")
    .findLast(({ toolCallId }) => toolCallId === callId);
}
