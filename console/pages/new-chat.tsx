import { Activity, FolderOpen } from "lucide-react";
import { useEffectEvent, useLayoutEffect } from "react";
import { flushSync } from "react-dom";
import type { Me } from "../../client/tokens.ts";
import { useAgents } from "../api/queries.ts";
import { Composer } from "../chat/composer.tsx";
import { BLANK, contentOf, isBlank } from "../chat/draft.ts";
import { openSession, useOpening, whenOpened } from "../chat/opening.ts";
import { OpeningStatus } from "../chat/opening-status.tsx";
import { PartView } from "../chat/part.tsx";
import { useDraft, type Written } from "../chat/use-draft.ts";
import { RepositoryPicker, useCheckoutChoice } from "../checkout/repository-picker.tsx";
import { Choice } from "../parts/controls/choice.tsx";
import { Empty } from "../parts/empty.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";

export function NewChatPage({ me }: { me: Me }) {
  const agents = useAgents().data?.agents;
  const [parameters, choose] = useParameters();
  const { agent: choice, folder = "" } = parameters;
  const checkout = useCheckoutChoice();
  const written = useDraft("new");
  const opening = useOpening();
  const resume = useEffectEvent(() => {
    if (opening && opening.state.type !== "ready") choose(opening.parameters);
    // A reload has cancelled the session that it was for.
    else for (const { id } of written.outbox) written.takeBack(id);
    return whenOpened((id) => enterSession(written, id));
  });
  useLayoutEffect(() => resume(), []);
  if (!agents) return null;

  const agent = (
    agents.find(({ name }) => name === choice) ??
    agents.find((each) => each.default) ??
    agents[0]
  )?.name;
  if (!agent) {
    return (
      <Empty icon={Activity} title="You may use no agent">
        Ask the gateway's operator to allow one for your token.
      </Empty>
    );
  }

  const isOpening = opening?.state.type === "working";
  const open = (sends: boolean) =>
    openSession({ options: { agent, cwd: folder.trim() || "/", ...checkout }, parameters, written, sends });
  return (
    <div className="welcome">
      <h1>What shall we work on?</h1>
      <Composer
        draft={written.draft}
        onChange={written.edit}
        onSend={() => open(true)}
        placeholder={`Message ${agent}`}
        isReady={!isOpening}
      >
        <Choice
          label="Agent"
          value={agent}
          options={agents.map(({ name }) => ({ id: name, name }))}
          onChoose={(name) => choose({ agent: name })}
        />
        <RepositoryPicker />
        <label className="labelled" title={`A folder in ${checkout.repository ?? me.workspace}`}>
          <FolderOpen />
          <input
            aria-label="Folder"
            placeholder={checkout.repository ? "Top folder" : "Workspace"}
            autoCapitalize="off"
            value={folder}
            onChange={({ target }) => choose({ folder: target.value })}
          />
        </label>
      </Composer>
      <p className="hint">
        To choose a mode or a model first,{" "}
        <button type="button" className="link" disabled={isOpening} onClick={() => open(false)}>
          open an empty session
        </button>
        .
      </p>
      {written.outbox.map((message) => (
        <PartView key={message.id} part={{ type: "user", content: contentOf(message) }} isLive />
      ))}
      {opening && (
        <OpeningStatus opening={opening} onRetry={() => open(opening.sends && !isBlank(written.draft))} />
      )}
    </div>
  );
}

/** All in one go, so that no key is pressed between the two message boxes. */
function enterSession(written: Written, id: string): void {
  const caret = caretOf(document.activeElement);
  written.on(id).edit(() => written.read().draft);
  written.edit(() => BLANK);
  flushSync(() => {
    location.assign(sessionLink(id));
    // The browser's own event comes later.
    dispatchEvent(new HashChangeEvent("hashchange"));
  });
  const box = document.querySelector("textarea");
  if (!caret || !box) return;
  box.focus({ preventScroll: true });
  box.setSelectionRange(...caret);
}

function caretOf(element: Element | null): [start: number, end: number] | undefined {
  return element instanceof HTMLTextAreaElement ? [element.selectionStart, element.selectionEnd] : undefined;
}
