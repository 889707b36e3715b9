import { useMutation } from "@tanstack/react-query";
import { MessageSquare } from "lucide-react";
import { useEffect, useEffectEvent, useRef } from "react";
import type { Session } from "../../client/sessions.ts";
import { type CheckoutEvent, isCheckoutEvent } from "../checkout/remarks.tsx";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { Composer } from "./composer.tsx";
import { contentOf, sendDraft } from "./draft.ts";
import { Scroller } from "./scroller.tsx";
import { Picker, Usage } from "./settings.tsx";
import { Turns } from "./turns.tsx";
import { useChat, useJoin, useStop } from "./use-chat.ts";
import { useDraft } from "./use-draft.ts";

interface Props {
  session: Session;
  /** Gets what has been done to the checkout since the last turn began, whoever asked for it. */
  onCheckoutEvents(events: CheckoutEvent[]): void;
}

/** One of the user's own sessions, live. */
export function Chat({ session: { id, agent }, onCheckoutEvents }: Props) {
  const { client, chat } = useChat({ sessionId: id, agent });
  const written = useDraft(id);
  const scroller = useRef<HTMLElement>(null);
  const { mutate: attempt, error } = useMutation({ mutationFn: (action: () => Promise<void>) => action() });
  const { stop, isStopping, error: stopError } = useStop(chat.turns.at(-1), () => client.cancel());

  /** Also sends what was written on the page that made the session. */
  async function deliver() {
    const { sending } = written.read();
    scroller.current?.scrollTo(0, 0);
    try {
      if (sending && (await sendDraft(client, sending))) written.confirm();
    } finally {
      written.takeBack();
    }
  }

  function send() {
    written.submit();
    attempt(deliver);
  }

  const join = () => attempt(() => client.connect().then(deliver));
  const isAway = useJoin(chat, join);
  const sending = chat.sending ?? (written.sending && !chat.running ? contentOf(written.sending) : undefined);
  const events = chat.turns.at(-1)?.parts.filter(isCheckoutEvent) ?? [];
  const tellEvents = useEffectEvent((_latest?: CheckoutEvent) => onCheckoutEvents(events));
  const latest = events.at(-1);
  useEffect(() => tellEvents(latest), [latest]);

  const isConnected = chat.connection === "connected";
  return (
    <>
      <Scroller
        ref={scroller}
        loadOlder={chat.hasOlder && isConnected ? () => client.loadOlder() : undefined}
        oldest={chat.turns[0]?.number}
      >
        {isConnected && chat.turns.length === 0 && !chat.running && !sending && (
          <Empty icon={MessageSquare} title="Nothing has been said yet">
            Write the first message below.
          </Empty>
        )}
        <Turns {...chat} sending={sending} isStopping={isStopping} />
      </Scroller>
      <div className="dock">
        {isAway && <Working>Reconnecting. A running turn goes on meanwhile.</Working>}
        {chat.authMethods ? (
          <AgentSignIn client={client} methods={chat.authMethods} onDone={join} />
        ) : chat.connection === "disconnected" ? (
          <Notice error={chat.error} retry={isAway ? undefined : join} />
        ) : (
          <Notice error={error ?? stopError} />
        )}
        <Composer
          draft={written.draft}
          onChange={written.edit}
          onSend={send}
          turn={{ isRunning: chat.running, isStopping, stop }}
          placeholder={`Message ${agent}`}
          isReady={isConnected && !written.sending}
          takesImages={chat.acceptsImages}
        >
          <Picker
            label="Mode"
            choices={chat.modes}
            onChoose={(mode) => attempt(() => client.setMode(mode))}
          />
          <Picker
            label="Model"
            choices={chat.models}
            onChoose={(model) => attempt(() => client.setModel(model))}
          />
          <Usage usage={chat.usage} />
        </Composer>
      </div>
    </>
  );
}
