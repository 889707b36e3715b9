import { useMutation } from "@tanstack/react-query";
import { LoaderCircle, MessageSquare } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import type { Session } from "../api/types.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { Composer } from "./composer.tsx";
import { BLANK, type Draft, firstDrafts, isBlank, sendDraft } from "./draft.ts";
import { Scroller } from "./scroller.tsx";
import { Picker, Usage } from "./settings.tsx";
import { Turns } from "./turns.tsx";
import { useChat } from "./use-chat.ts";

/** One of the user's own sessions, live. */
export function Chat({ session: { id, agent } }: { session: Session }) {
  const { client, chat } = useChat({ sessionId: id, agent });
  const [draft, setDraft] = useState(BLANK);
  const scroller = useRef<HTMLElement>(null);
  const { mutate: attempt, error } = useMutation({ mutationFn: (action: () => Promise<void>) => action() });

  async function send(message: Draft) {
    setDraft(BLANK);
    scroller.current?.scrollTo(0, 0);
    await sendDraft(client, message).catch((refusal) => {
      setDraft((now) => (isBlank(now) ? message : now));
      throw refusal;
    });
  }

  async function join() {
    await client.connect();
    const first = firstDrafts.get(id);
    firstDrafts.delete(id);
    if (first && !isBlank(first)) await send(first);
  }

  // It joins once, and the client reconnects by itself.
  useEffect(() => attempt(join), []);

  const isConnected = chat.connection === "connected";
  return (
    <>
      <Scroller
        ref={scroller}
        loadOlder={chat.hasOlder && isConnected ? () => client.loadOlder() : undefined}
        oldest={chat.turns[0]?.number}
      >
        {isConnected && chat.turns.length === 0 && !chat.running && (
          <Empty icon={MessageSquare} title="Nothing has been said yet">
            Write the first message below.
          </Empty>
        )}
        <Turns {...chat} />
      </Scroller>
      <div className="dock">
        {chat.connection === "reconnecting" && (
          <p className="remark" role="status">
            <LoaderCircle className="spin" /> Reconnecting. A running turn goes on meanwhile.
          </p>
        )}
        {chat.authMethods ? (
          <AgentSignIn client={client} methods={chat.authMethods} onDone={() => attempt(join)} />
        ) : chat.connection === "disconnected" ? (
          <Notice error={chat.error} retry={() => attempt(join)} />
        ) : (
          <Notice error={error} />
        )}
        <Composer
          draft={draft}
          onChange={setDraft}
          onSend={() => attempt(() => send(draft))}
          onStop={chat.running ? () => attempt(() => client.cancel()) : undefined}
          placeholder={`Message ${agent}`}
          isReady={isConnected}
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
