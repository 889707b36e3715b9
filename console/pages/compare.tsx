import { Columns2 } from "lucide-react";
import { useState } from "react";
import { useAgents } from "../api/queries.ts";
import { Column } from "../chat/column.tsx";
import { Composer } from "../chat/composer.tsx";
import { BLANK, type Draft } from "../chat/draft.ts";
import { Empty } from "../parts/empty.tsx";
import { Page } from "../parts/page.tsx";

const CHOSEN_AT_FIRST = 2;

export function ComparePage() {
  const agents = useAgents().data?.agents.map(({ name }) => name) ?? [];
  const [choice, setChoice] = useState<string[]>();
  const [draft, setDraft] = useState(BLANK);
  const [run, setRun] = useState<{ number: number; agents: string[]; draft: Draft }>();
  const chosen = choice ?? agents.slice(0, CHOSEN_AT_FIRST);
  const toggle = (agent: string) =>
    setChoice(agents.filter((name) => chosen.includes(name) !== (name === agent)));

  return (
    <Page
      title="Compare"
      about="One prompt, several agents. Each gets a new session, and all work in the same workspace."
    >
      <Composer
        draft={draft}
        onChange={setDraft}
        onSend={() => {
          setRun({ number: (run?.number ?? 0) + 1, agents: chosen, draft });
          setDraft(BLANK);
        }}
        placeholder="Ask every chosen agent"
        isReady={chosen.length > 0}
      >
        {agents.map((name) => (
          <label key={name} className="chip">
            <input type="checkbox" checked={chosen.includes(name)} onChange={() => toggle(name)} /> {name}
          </label>
        ))}
      </Composer>
      {run ? (
        <div key={run.number} className="columns">
          {run.agents.map((agent) => (
            <Column key={agent} agent={agent} draft={run.draft} />
          ))}
        </div>
      ) : (
        <Empty icon={Columns2} title="The answers appear side by side">
          Choose the agents, and send a prompt.
        </Empty>
      )}
    </Page>
  );
}
