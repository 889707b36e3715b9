import { useMutation } from "@tanstack/react-query";
import { ArrowDown } from "lucide-react";
import { type ReactNode, type RefObject, useEffect, useRef, useState } from "react";
import { Button, IconButton } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";

const NEAR_PIXELS = 300;

interface Props {
  ref: RefObject<HTMLElement | null>;
  /** Absent when there is nothing older. */
  loadOlder?(): Promise<unknown>;
  /** The number of the oldest turn that is shown. */
  oldest?: number;
  children: ReactNode;
}

/** It is laid out from the bottom, so it follows new text and holds still when older turns arrive. */
export function Scroller({ ref, loadOlder, oldest, children }: Props) {
  const [isAway, setAway] = useState(false);
  return (
    <div className="scroller">
      <section
        ref={ref}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard scrolls it
        tabIndex={0}
        aria-label="Conversation"
        onScroll={({ currentTarget }) => setAway(currentTarget.scrollTop < -NEAR_PIXELS)}
      >
        <div className="thread">
          {loadOlder && <Older key={oldest} load={loadOlder} />}
          {children}
        </div>
      </section>
      {isAway && (
        <IconButton
          icon={ArrowDown}
          label="Go to the latest"
          className="latest"
          onClick={() => ref.current?.scrollTo(0, 0)}
        />
      )}
    </div>
  );
}

function Older({ load }: { load(): Promise<unknown> }) {
  const { mutate, error, isPending } = useMutation({ mutationFn: () => load() });
  const marker = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const observer = new IntersectionObserver((entries) => entries.at(-1)?.isIntersecting && mutate());
    if (marker.current) observer.observe(marker.current);
    return () => observer.disconnect();
  }, [mutate]);
  return (
    <div ref={marker} className="older">
      <Notice error={error} />
      <Button className="more" disabled={isPending} onClick={() => mutate()}>
        Show older turns
      </Button>
    </div>
  );
}
