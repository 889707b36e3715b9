import { useEffect, useEffectEvent } from "react";
import type { Part, Turn } from "../../client/index.ts";

/** Something that was done to a checkout between turns. */
export type CheckoutEvent = Extract<Part, { type: "undone" | "pushed" | "verified" }>;

/** Tells what has been done to the checkout since the last turn began, whenever that changes. */
export function useCheckoutEvents(turns: readonly Turn[], listener: (events: CheckoutEvent[]) => void): void {
  const events = turns.at(-1)?.parts.filter(isCheckoutEvent) ?? [];
  const tell = useEffectEvent((_latest?: CheckoutEvent) => listener(events));
  const latest = events.at(-1);
  useEffect(() => tell(latest), [latest]);
}

function isCheckoutEvent(part: Part): part is CheckoutEvent {
  return part.type === "undone" || part.type === "pushed" || part.type === "verified";
}
