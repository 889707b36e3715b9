import { CircleStop, EyeOff, History } from "lucide-react";
import { memo } from "react";
import type { Part, Turn } from "../../client/index.ts";
import { Boundary } from "../parts/boundary.tsx";
import { Notice } from "../parts/notice.tsx";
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
}

export const TurnView = memo(({ turn, omit }: Props) => {
  const ending = ENDINGS.get(turn.stopReason ?? "");
  return (
    <article className="turn" aria-label={`Turn ${turn.number}`} aria-busy={turn.running}>
      {turn.hidden && (
        <p className="remark">
          <EyeOff /> Part of this turn is hidden
        </p>
      )}
      {turn.contextRebuilt && (
        <p className="remark">
          <History /> The agent had lost this conversation, and was given a transcript of it
        </p>
      )}
      {turn.parts.map(
        (part, index) =>
          !omit?.(part) && (
            <Boundary
              key={index}
              fallback={<p className="remark">The agent sent something that cannot be shown.</p>}
            >
              <PartView part={part} isLive={turn.running} />
            </Boundary>
          ),
      )}
      {ending && (
        <p className="remark">
          <CircleStop /> {ending}
        </p>
      )}
      <Notice error={turn.error} />
    </article>
  );
});
