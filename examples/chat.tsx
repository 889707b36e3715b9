import { AgentChatClient, AgentChatStore, type ChatOptions, type Part } from "acp-gateway/client";
import { useEffect, useState, useSyncExternalStore } from "react";

/** Give it a new `key` to change its options. */
export function Chat(options: ChatOptions) {
  const [store] = useState(() => new AgentChatStore(new AgentChatClient({ lazy: true, ...options })));
  const { turns, permissions, running, error } = useSyncExternalStore(store.subscribe, store.getSnapshot);
  const [refusal, setRefusal] = useState<Error>();
  const { client } = store;

  useEffect(() => {
    client.connect().catch(() => {}); // The snapshot's `error` says why.
    return () => client.close();
  }, [client]);

  function send(form: FormData) {
    setRefusal(undefined);
    client.sendMessage(String(form.get("message"))).catch(setRefusal);
  }

  return (
    <main>
      {turns.map(({ number, parts }) => (
        <article key={number}>{parts.map(draw)}</article>
      ))}
      {permissions.map(({ id, toolCall, options, respond }) => (
        <fieldset key={id}>
          <legend>{toolCall.title}</legend>
          {options.map(({ optionId, name }) => (
            <button key={optionId} type="button" onClick={() => respond(optionId)}>
              {name}
            </button>
          ))}
        </fieldset>
      ))}
      <p role="alert">{(error ?? refusal)?.message}</p>
      <form action={send}>
        <input name="message" aria-label="Message" required />
        <button type="submit" disabled={running}>
          Send
        </button>
        <button type="button" disabled={!running} onClick={() => client.cancel().catch(setRefusal)}>
          Stop
        </button>
      </form>
    </main>
  );
}

/** Parts are never removed, so an index is a stable key. */
function draw(part: Part, key: number) {
  if (part.type === "user")
    return <h3 key={key}>{part.content.map((block) => block.type === "text" && block.text)}</h3>;
  if (part.type === "text") return <p key={key}>{part.text}</p>;
  if (part.type === "tool") return <code key={key}>{`${part.toolCall.title}: ${part.toolCall.status}`}</code>;
  return null;
}
