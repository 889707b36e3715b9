import { MessageSquare } from "lucide-react";
import { useRef, useState } from "react";
import type { Session, WhenBusy } from "../../client/sessions.ts";
import { type CheckoutEvent, useCheckoutEvents } from "../checkout/events.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { Composer } from "./composer.tsx";
import { Delivery, hasTurn } from "./delivery.ts";
import { contentOf, isBlank } from "./draft.ts";
import { withdraw } from "./queue.tsx";
import { Scroller } from "./scroller.tsx";
import { Picker, Usage, WhenBusyChoice } from "./settings.tsx";
import { Turns } from "./turns.tsx";
import { useChat, useJoin, useStop } from "./use-chat.ts";
import { useDraft } from "./use-draft.ts";

interface Props {
  session: Session;
  /** Gets what has been done to the checkout since the last turn began, whoever asked for it. */
  onCheckoutEvents(events: CheckoutEvent[]): void;
}

/** One of the user's own sessions, live. */
export function Chat({ session: { id, agent, copiedTurns }, onCheckoutEvents }: Props) {
  const written = useDraft(id);
  const [error, setError] = useState<Error>();
  const { client, chat } = useChat({ sessionId: id, agent }, (client) =>
    new Delivery(client, written, setError).start(),
  );
  const scroller = useRef<HTMLElement>(null);
  const [whenBusy, setWhenBusy] = useState<WhenBusy>("queue");
  const { stop, isStopping, error: stopError } = useStop(chat.turns.at(-1), () => client.cancel());

  function attempt(action: Promise<unknown>): Promise<unknown> {
    setError(undefined);
    return action.catch(setError);
  }

  function send() {
    setError(undefined);
    written.submit(chat.running ? { whenBusy } : {});
    scroller.current?.scrollTo(0, 0);
  }

  const join = () => void attempt(client.connect());
  const isAway = useJoin(chat, join);
  const unsent = written.outbox.filter(({ id, wasQueued }) => !wasQueued && !hasTurn(chat, id));
  // The snapshot follows the outbox by a frame.
  const sending = unsent.length > 0 ? unsent.flatMap(contentOf) : chat.sending;
  useCheckoutEvents(chat.turns, onCheckoutEvents);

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
        <Turns
          {...chat}
          sending={sending}
          copiedTurns={copiedTurns}
          isStopping={isStopping}
          onWithdraw={(queued) => attempt(withdraw(client, written, queued))}
        />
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
          isReady={isConnected}
          takesImages={chat.acceptsImages}
        >
          <Picker label="Mode" choices={chat.modes} onChoose={(mode) => attempt(client.setMode(mode))} />
          <Picker label="Model" choices={chat.models} onChoose={(model) => attempt(client.setModel(model))} />
          {chat.running && !isBlank(written.draft) && (
            <WhenBusyChoice value={whenBusy} onChoose={setWhenBusy} />
          )}
          <Usage usage={chat.usage} />
        </Composer>
      </div>
    </>
  );
}
