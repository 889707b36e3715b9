import type { PlanEntry } from "@agentclientprotocol/sdk";
import { Circle, CircleCheck, CircleDot, ListChecks } from "lucide-react";
import { Fold } from "../parts/controls/fold.tsx";
import { Markdown } from "./markdown.tsx";

export function Plan({ entries }: { entries: readonly PlanEntry[] }) {
  const done = entries.filter(({ status }) => status === "completed").length;
  const summary = (
    <>
      <ListChecks className="muted" />
      <span className="grow">Plan</span>
      <small>
        {done} of {entries.length} done
      </small>
    </>
  );
  return (
    <Fold className="card plan" summary={summary} startsOpen={done < entries.length}>
      <ol>
        {entries.map(({ content, status }, index) => (
          <li key={index}>
            <Mark status={status} />
            <Markdown text={content} />
          </li>
        ))}
      </ol>
    </Fold>
  );
}

function Mark({ status }: Pick<PlanEntry, "status">) {
  if (status === "completed") return <CircleCheck className="good" role="img" aria-label="Done" />;
  if (status === "in_progress") return <CircleDot className="warn" role="img" aria-label="In progress" />;
  return <Circle className="muted" role="img" aria-label="To do" />;
}
