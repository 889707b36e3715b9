import { useMutation } from "@tanstack/react-query";
import { Columns2 } from "lucide-react";
import { useEffect, useEffectEvent } from "react";
import { useAgents } from "../api/queries.ts";
import { mayHaveStarted, startRun } from "../api/start-run.ts";
import { Composer } from "../chat/composer.tsx";
import { contentOf, isOverdue, type Outgoing } from "../chat/draft.ts";
import { PartView } from "../chat/part.tsx";
import { useDraft } from "../chat/use-draft.ts";
import { RepositoryPicker, useCheckoutChoice } from "../checkout/repository-picker.tsx";
import { Comparison } from "../compare/comparison.tsx";
import { Button } from "../parts/controls/button.tsx";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Page } from "../parts/page.tsx";
import { useParameters } from "../shell/route.ts";

const CHOSEN_AT_FIRST = 2;

/** Each prompt is a run on the gateway, and the page's address lists them. */
export function ComparePage() {
  const agents = useAgents().data?.agents.map(({ name }) => name) ?? [];
  const [parameters, set] = useParameters();
  const checkout = useCheckoutChoice();
  const written = useDraft("compare");
  const {
    mutate: start,
    error,
    reset,
    isPending,
  } = useMutation({
    mutationFn: (message: Outgoing) => startRun(message.id, contentOf(message), message.task),
  });

  const runs = parameters.runs?.split(" ") ?? [];
  const named = parameters.agents?.split(" ") ?? agents.slice(0, CHOSEN_AT_FIRST);
  const chosen = agents.filter((name) => named.includes(name));
  // An empty parameter is dropped from the address, and would bring back the first choice.
  const toggle = (agent: string) =>
    set({ agents: agents.filter((name) => chosen.includes(name) !== (name === agent)).join(" ") || " " });

  // Also one that was on its way when the page was left or reloaded. Its key makes it the same run.
  const [message] = written.outbox;
  function send() {
    if (!message) return;
    start(message, {
      onSuccess: ({ id }) => {
        set({ runs: [...new Set([...runs, id])].join(" ") });
        written.confirm(message.id);
      },
      onError: (error) => mayHaveStarted(error) || written.takeBack(message.id),
    });
  }
  const sendNew = useEffectEvent((_id?: string) => void (message && !isOverdue(message) && send()));
  useEffect(() => sendNew(message?.id), [message?.id]);

  return (
    <Page
      title="Compare"
      about={
        checkout.repository
          ? "One prompt, several agents. Each gets a checkout of its own."
          : "One prompt, several agents. With no repository they share your workspace, so their edits can collide."
      }
    >
      <Composer
        draft={written.draft}
        onChange={written.edit}
        onSend={() => written.submit({ task: { agents: chosen, ...checkout } })}
        placeholder="Ask every chosen agent"
        isReady={chosen.length > 0 && !message}
      >
        {agents.map((name) => (
          <label key={name} className="chip">
            <input type="checkbox" checked={chosen.includes(name)} onChange={() => toggle(name)} /> {name}
          </label>
        ))}
        <RepositoryPicker />
      </Composer>
      {message && <PartView part={{ type: "user", content: contentOf(message) }} isLive />}
      {message && (error || (isOverdue(message) && !isPending)) ? (
        <>
          <Notice
            error={`${error?.message ?? "This prompt got no answer."} The agents may have started. Trying again does not start them twice.`}
            retry={send}
          />
          <Button
            className="more"
            onClick={() => {
              written.takeBack(message.id);
              reset();
            }}
          >
            Put it back in the box
          </Button>
        </>
      ) : (
        <Notice error={error} />
      )}
      {runs.map((id, index) => <Comparison key={id} id={id} number={index + 1} />).reverse()}
      {runs.length === 0 && !message && (
        <Empty icon={Columns2} title="The answers appear side by side">
          Choose the agents, and send a prompt.
        </Empty>
      )}
    </Page>
  );
}
