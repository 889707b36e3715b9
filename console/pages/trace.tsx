import { Cable, Download, RefreshCw } from "lucide-react";
import { useState } from "react";
import type { Session } from "../../client/sessions.ts";
import { type TraceGap, type TraceLine, useTrace } from "../api/trace.ts";
import { Data } from "../content/code.tsx";
import { IconButton } from "../parts/controls/button.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { download } from "../parts/download.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { useMore } from "../parts/use-more.tsx";

type Line = TraceLine | TraceGap;

const LINES_AT_ONCE = 200;
const times = new Intl.DateTimeFormat(undefined, {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
  hourCycle: "h23",
});

export function Trace({ session }: { session: Session }) {
  const { data, error, refetch } = useTrace(session.id);
  const [wanted, setWanted] = useState("");
  const found = search(data?.lines ?? [], wanted);
  const { shown, more } = useMore(found, LINES_AT_ONCE);
  if (!data)
    return (
      <div className="page">
        <Notice error={error} retry={refetch} />
      </div>
    );
  if (data.lines.length === 0) {
    return (
      <Empty icon={Cable} title="This session has no trace">
        Set <code>agents.{session.agent}.trace: true</code> in the config to record what passes between the
        gateway and the agent.
      </Empty>
    );
  }

  async function save() {
    const fresh = await refetch();
    if (fresh.isSuccess) download(`${session.id}.jsonl`, new Blob([fresh.data.text]));
  }

  return (
    <div className="page">
      <search className="row">
        <input
          type="search"
          aria-label="Search the trace"
          placeholder="Search"
          onChange={({ target }) => setWanted(target.value)}
        />
        <span className="muted grow">
          {countOf(found.map(([, line]) => line))} of {countOf(data.lines)}
        </span>
        <IconButton icon={RefreshCw} label="Refresh" onClick={() => refetch()} />
        <IconButton icon={Download} label="Download" onClick={save} />
      </search>
      <Notice error={error} />
      <div className="card trace" hidden={found.length === 0}>
        {shown.map(([index, line]) =>
          "gap" in line ? (
            <p key={index} className="gap warn">
              {line.note}
            </p>
          ) : (
            <Fold key={index} summary={<Summary {...line} />}>
              <Data value={line.message ?? line} />
            </Fold>
          ),
        )}
      </div>
      {more}
    </div>
  );
}

function Summary(line: TraceLine) {
  const { time, direction, name, detail } = summaryOf(line);
  return (
    <>
      <time className="muted">{time}</time>
      <span className={`badge ${line.direction === "to-agent" ? "good" : ""}`}>{direction}</span>
      <span className="grow clip">
        {name} <span className="muted">{detail}</span>
      </span>
    </>
  );
}

function summaryOf({ at, direction, message = { method: "a message too long to keep" } }: TraceLine) {
  return {
    time: times.format(new Date(at)),
    direction: direction.replace("-", " "),
    name: String(message.method ?? (message.error ? "error" : "result")),
    detail: String(
      message.params?.update?.sessionUpdate ?? (message.id === undefined ? "" : `#${message.id}`),
    ),
  };
}

function countOf(lines: Line[]): string {
  return lines.filter((line) => !("gap" in line)).length.toLocaleString("en");
}

/**
 * Finds text as the page shows it, as the download has it, or as it was typed before JSON escaped it.
 * Gaps stay, since what is sought may have been in one.
 */
function search(lines: Line[], text: string): [number, Line][] {
  const wanted = [text, JSON.stringify(text.trim()).slice(1, -1)].map(squeezed);
  return [...lines.entries()].filter(([, line]) => {
    if (!wanted[0] || "gap" in line) return true;
    const whole = squeezed(Object.values(summaryOf(line)).join("") + JSON.stringify(line));
    return wanted.some((spelling) => whole.includes(spelling));
  });
}

function squeezed(text: string): string {
  return text.replace(/\s+/g, "").toLowerCase();
}
