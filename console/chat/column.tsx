import { useMutation } from "@tanstack/react-query";
import { ArrowUpRight, Square } from "lucide-react";
import { useEffect } from "react";
import { duration } from "../parts/duration.ts";
import { IconButton } from "../parts/icon-button.tsx";
import { Notice } from "../parts/notice.tsx";
import { sessionLink } from "../shell/route.ts";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { type Draft, sendDraft } from "./draft.ts";
import { Turns } from "./turns.tsx";
import { useChat } from "./use-chat.ts";

/** One agent's answer in a comparison, in a session of its own. */
export function Column({ agent, draft }: { agent: string; draft: Draft }) {
  const { client, chat } = useChat({ agent });
  const {
    mutate: ask,
    error,
    isPending,
  } = useMutation({ mutationFn: () => client.connect().then(() => sendDraft(client, draft)) });
  const stop = useMutation({ mutationFn: () => client.cancel() });
  useEffect(() => ask(), [ask]);

  const { startedAt, endedAt } = chat.turns.at(-1) ?? {};
  return (
    <section className="card column" aria-label={agent}>
      <header className="row">
        <h2 className="grow clip">{agent}</h2>
        {startedAt && endedAt && <small>{duration(endedAt - startedAt)}</small>}
        {chat.running && <IconButton icon={Square} label="Stop" onClick={() => stop.mutate()} />}
        {chat.sessionId && (
          <a
            className="button icon"
            href={sessionLink(chat.sessionId)}
            aria-label="Go on in its session"
            title="Go on in its session"
          >
            <ArrowUpRight />
          </a>
        )}
      </header>
      <div className="thread">
        <Turns {...chat} running={isPending} />
        {chat.authMethods ? (
          <AgentSignIn client={client} methods={chat.authMethods} onDone={ask} />
        ) : (
          <Notice error={error} retry={ask} />
        )}
        <Notice error={stop.error} />
      </div>
    </section>
  );
}
