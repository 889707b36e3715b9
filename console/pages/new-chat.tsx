import { Activity, FolderOpen } from "lucide-react";
import { useState } from "react";
import { useAgents } from "../api/queries.ts";
import type { Me } from "../api/types.ts";
import { Composer } from "../chat/composer.tsx";
import { BLANK, type Draft } from "../chat/draft.ts";
import { Opening } from "../chat/opening.tsx";
import { Empty } from "../parts/empty.tsx";

export function NewChatPage({ me }: { me: Me }) {
  const agents = useAgents().data?.agents;
  const [choice, setChoice] = useState<string>();
  const [folder, setFolder] = useState("");
  const [draft, setDraft] = useState(BLANK);
  const [attempt, setAttempt] = useState<{ number: number; agent: string; cwd: string; first: Draft }>();
  const [isOpening, setOpening] = useState(false);
  if (!agents) return null;

  const agent = choice ?? (agents.find((each) => each.default) ?? agents[0])?.name;
  if (!agent) {
    return (
      <Empty icon={Activity} title="You may use no agent">
        Ask the gateway's operator to allow one for your token.
      </Empty>
    );
  }

  const open = (first: Draft) =>
    setAttempt({ number: (attempt?.number ?? 0) + 1, agent, cwd: folder.trim() || "/", first });
  return (
    <div className="welcome">
      <h1>What shall we work on?</h1>
      <Composer
        draft={draft}
        onChange={setDraft}
        onSend={() => open(draft)}
        placeholder={`Message ${agent}`}
        isReady={!isOpening}
      >
        <select
          aria-label="Agent"
          title="Agent"
          value={agent}
          onChange={({ target }) => setChoice(target.value)}
        >
          {agents.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <label className="folder" title={`A folder in ${me.workspace}`}>
          <FolderOpen />
          <input
            aria-label="Folder"
            placeholder="Workspace"
            value={folder}
            onChange={({ target }) => setFolder(target.value)}
          />
        </label>
      </Composer>
      <p className="hint">
        To choose a mode or a model first,{" "}
        <button type="button" className="link" disabled={isOpening} onClick={() => open(BLANK)}>
          open an empty session
        </button>
        .
      </p>
      {attempt && <Opening key={attempt.number} {...attempt} onBusy={setOpening} />}
    </div>
  );
}
