import { X } from "lucide-react";
import { useEffect, useSyncExternalStore } from "react";
import type { ChatSnapshot } from "../../client/index.ts";
import { STEP_NAMES } from "../checkout/step-names.ts";
import { withoutCodes } from "../content/ansi.ts";
import { Button, IconButton } from "../parts/controls/button.tsx";
import { LocalTimes, Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { linkTo, sessionLink, useRoute } from "../shell/route.ts";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { endOpening, type Opening, useOpening } from "./opening.ts";

interface Props {
  opening: Opening;
  /** Starts over, once the user has signed in to the agent. */
  onRetry(): void;
}

/** On New chat: how far its session is, or what is in the way. */
export function OpeningStatus({ opening, onRetry }: Props) {
  const { store, state } = opening;
  const chat = useSyncExternalStore(store.subscribe, store.getSnapshot);
  if (state.type === "ready") return null;
  if (chat.authMethods)
    return <AgentSignIn client={store.client} methods={chat.authMethods} onDone={onRetry} />;
  if (state.type === "failed") return <Notice error={state.error} />;
  return (
    <div className="progress">
      <Working>{stepOf(chat, opening)}…</Working>
      <small className="clip path">{withoutCodes(chat.checkoutProgress?.text ?? "")}</small>
      <Button onClick={endOpening}>Cancel</Button>
    </div>
  );
}

/** Above every other page: the session that New chat is making, or has made meanwhile. */
export function OpeningElsewhere() {
  const opening = useOpening();
  const route = useRoute();
  const state = opening?.state;
  const isWorking = state?.type === "working";
  const isSeen = state?.type === "ready" && route.split("/")[1] === state.sessionId;

  useEffect(() => endOpening, []);
  useEffect(() => {
    if (isSeen && !state.error) endOpening();
  }, [isSeen, state]);
  useEffect(() => {
    if (!isWorking) return;
    // The gateway gives up on a session whose connection closes before it is made.
    const ask = (event: Event) => event.preventDefault();
    addEventListener("beforeunload", ask);
    return () => removeEventListener("beforeunload", ask);
  }, [isWorking]);

  if (!opening || (route === "" && state?.type !== "ready")) return null;
  return (
    <div className="card row elsewhere">
      <div className="grow" role="status">
        <News {...opening} />
      </div>
      {!isWorking && <IconButton icon={X} label="Dismiss" onClick={endOpening} />}
    </div>
  );
}

function News({ state, parameters }: Opening) {
  if (state.type === "ready") {
    return (
      <>
        <a href={sessionLink(state.sessionId)}>Your new chat</a> is ready.{" "}
        {state.error && <LocalTimes text={`Its message was not sent. ${state.error.message}`} />}
      </>
    );
  }
  return (
    <>
      <a href={linkTo("", parameters)}>Your new chat</a>{" "}
      {state.type === "working" ? "is being set up. Keep this tab open." : "could not be started."}
    </>
  );
}

function stepOf({ checkoutProgress: progress }: ChatSnapshot, { options }: Opening): string {
  return progress
    ? `${STEP_NAMES[progress.step]} ${progress.repository || options.agent}`
    : `Starting ${options.agent}`;
}
