import { CircleStop, Copy, EyeOff, History } from "lucide-react";
import { memo } from "react";
import type { Part, Turn } from "../../client/index.ts";
import { Boundary } from "../parts/boundary.tsx";
import { Notice } from "../parts/notice.tsx";
import { sessionLink } from "../shell/route.ts";
import { inBrief } from "../usage/amounts.ts";
import { PartView } from "./part.tsx";

const ENDINGS = new Map([
  ["cancelled", "Stopped"],
  ["max_tokens", "The agent reached its limit of tokens"],
  ["max_turn_requests", "The agent reached its limit of requests"],
  ["refusal", "The agent refused to go on"],
]);

interface Props {
  turn: Turn;
  /** Parts that are drawn elsewhere. */
  omit?(part: Part): boolean;
  /** The session, if it has a checkout. */
  changesIn?: string;
  copiedTurns: number;
  isBrief?: boolean;
}

export const TurnView = memo(({ turn, omit, changesIn, copiedTurns, isBrief }: Props) => {
  const ending = ENDINGS.get(turn.stopReason ?? "");
  const draw = (part: Part, index: number) =>
    !omit?.(part) && (
      <Boundary
        key={index}
        fallback={<p className="remark">The agent sent something that cannot be shown.</p>}
      >
        <PartView part={part} isLive={turn.running} />
      </Boundary>
    );
  // A copy's agent always starts from a transcript.
  const wasLost = turn.contextRebuilt && !(copiedTurns > 0 && turn.number === copiedTurns + 1);
  const hasFooter = !isBrief && turn.endedAt !== undefined && (turn.usage || changesIn);
  return (
    <article className="turn" aria-label={`Turn ${turn.number}`} aria-busy={turn.running}>
      {turn.hidden && (
        <p className="remark">
          <EyeOff /> Part of this turn is hidden
        </p>
      )}
      {wasLost && (
        <p className="remark">
          <History /> The agent had lost this conversation, and was given a transcript of it
        </p>
      )}
      {turn.parts.map((part, index) => !isAfterTurn(part) && draw(part, index))}
      {ending && (
        <p className="remark">
          <CircleStop /> {ending}
        </p>
      )}
      <Notice error={turn.error} />
      {hasFooter && (
        <footer className="remark">
          {changesIn && (
            <a href={sessionLink(changesIn, "changes", { turn: String(turn.number) })}>
              Changes of turn {turn.number}
            </a>
          )}
          {turn.usage && <span>{inBrief(turn.usage)}</span>}
        </footer>
      )}
      {turn.parts.map((part, index) => isAfterTurn(part) && draw(part, index))}
      {turn.number === copiedTurns && (
        <p className="remark">
          <Copy /> The turns above were copied from another session, of which the agent gets a transcript
        </p>
      )}
    </article>
  );
});

function isAfterTurn({ type }: Part): boolean {
  return type === "undone" || type === "pushed";
}
