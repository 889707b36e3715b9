import { Activity, FolderOpen } from "lucide-react";
import { type ComponentProps, useState } from "react";
import type { Me } from "../../client/tokens.ts";
import { useAgents } from "../api/queries.ts";
import { Composer } from "../chat/composer.tsx";
import { contentOf, isBlank } from "../chat/draft.ts";
import { Opening } from "../chat/opening.tsx";
import { PartView } from "../chat/part.tsx";
import { useDraft } from "../chat/use-draft.ts";
import { RepositoryPicker, useCheckoutChoice } from "../checkout/repository-picker.tsx";
import { Choice } from "../parts/controls/choice.tsx";
import { Empty } from "../parts/empty.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";

interface Attempt {
  number: number;
  options: ComponentProps<typeof Opening>["options"];
  /** Whether the draft is its first message. */
  sends: boolean;
  hasFailed?: boolean;
}

export function NewChatPage({ me }: { me: Me }) {
  const agents = useAgents().data?.agents;
  const [{ agent: choice, folder = "" }, choose] = useParameters();
  const checkout = useCheckoutChoice();
  const written = useDraft("new");
  const [attempt, setAttempt] = useState<Attempt>();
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

  const isOpening = attempt !== undefined && !attempt.hasFailed;
  const open = (sends: boolean) => {
    if (sends) written.submit();
    setAttempt({
      number: (attempt?.number ?? 0) + 1,
      options: { agent, cwd: folder.trim() || "/", ...checkout },
      sends,
    });
  };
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
      {written.sending && <PartView part={{ type: "user", content: contentOf(written.sending) }} isLive />}
      {attempt && (
        <Opening
          key={attempt.number}
          options={attempt.options}
          onOpened={(id) => {
            written.moveTo(id);
            location.assign(sessionLink(id));
          }}
          onFailed={() => {
            written.takeBack();
            setAttempt({ ...attempt, hasFailed: true });
          }}
          onCancel={() => {
            written.takeBack();
            setAttempt(undefined);
          }}
          onRetry={() => open(attempt.sends && !isBlank(written.draft))}
        />
      )}
    </div>
  );
}
