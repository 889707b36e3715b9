import { useEffect, useRef, useState } from "react";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { HAS_KEYBOARD } from "../shell/focus.ts";
import type { Screen } from "./screen.ts";

type State =
  { type: "opening" | "open" } | { type: "exited"; status?: number } | { type: "failed"; error: Error };

/** A shell in the session's environment. It goes on while the tab is hidden, and ends when this is unmounted. */
export function Terminal({ id, hidden }: { id: string; hidden: boolean }) {
  const [attempt, setAttempt] = useState(0);
  return (
    <div className="terminal-tab" hidden={hidden}>
      <Shell key={attempt} id={id} hidden={hidden} again={() => setAttempt(attempt + 1)} />
    </div>
  );
}

function Shell({ id, hidden, again }: { id: string; hidden: boolean; again(): void }) {
  const element = useRef<HTMLElement>(null);
  const screen = useRef<Screen>(undefined);
  const [state, setState] = useState<State>({ type: "opening" });

  useEffect(() => {
    let isMounted = true;
    const run = async () => {
      // xterm.js is large, and most visits never need it.
      const { openScreen } = await import("./screen.ts").catch(() => {
        throw new Error("The terminal could not be loaded. Reload the page.");
      });
      if (!isMounted || !element.current) return;
      screen.current = openScreen(element.current, id);
      await screen.current.channel.ready;
      setState({ type: "open" });
      setState({ type: "exited", status: (await screen.current.channel.done).status });
    };
    run().catch((error: Error) => isMounted && setState({ type: "failed", error }));
    return () => {
      isMounted = false;
      screen.current?.close();
    };
  }, [id]);

  useEffect(() => {
    if (!hidden && state.type === "open" && HAS_KEYBOARD) screen.current?.focus();
  }, [hidden, state]);

  return (
    <>
      {state.type === "failed" && <Notice error={state.error} retry={again} />}
      <section ref={element} aria-label="Terminal" />
      {state.type === "opening" && <Working>Opening a shell…</Working>}
      {state.type === "exited" && (
        <p className="remark" role="status">
          The shell has exited with status {state.status}. <Button onClick={again}>New shell</Button>
        </p>
      )}
    </>
  );
}
