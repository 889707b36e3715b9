import { Cable, Download, RefreshCw } from "lucide-react";
import { useState } from "react";
import { useTrace } from "../api/queries.ts";
import type { Session, TraceLine } from "../api/types.ts";
import { Data } from "../content/code.tsx";
import { Empty } from "../parts/empty.tsx";
import { Fold } from "../parts/fold.tsx";
import { IconButton } from "../parts/icon-button.tsx";
import { Notice } from "../parts/notice.tsx";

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
  const [search, setSearch] = useState("");
  const [limit, setLimit] = useState(LINES_AT_ONCE);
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

  const wanted = search.trim().toLowerCase();
  const found = [...data.lines.entries()].filter(
    ([, line]) => !wanted || JSON.stringify(line).toLowerCase().includes(wanted),
  );
  return (
    <div className="page">
      <search className="row">
        <input
          type="search"
          aria-label="Search the trace"
          placeholder="Search"
          onChange={({ target }) => setSearch(target.value)}
        />
        <span className="muted grow">
          {found.length} of {data.lines.length}
        </span>
        <IconButton icon={RefreshCw} label="Refresh" onClick={() => refetch()} />
        <IconButton
          icon={Download}
          label="Download"
          onClick={() => download(`${session.id}.jsonl`, data.text)}
        />
      </search>
      <div className="card trace" hidden={found.length === 0}>
        {found.slice(0, limit).map(([index, line]) => (
          <Fold key={index} summary={<Summary {...line} />}>
            <Data value={line.message ?? line} />
          </Fold>
        ))}
      </div>
      {found.length > limit && (
        <button type="button" className="button more" onClick={() => setLimit(limit * 4)}>
          Show more
        </button>
      )}
    </div>
  );
}

function Summary({ at, direction, message = { method: "a message too long to keep" } }: TraceLine) {
  const detail = message.params?.update?.sessionUpdate ?? (message.id === undefined ? "" : `#${message.id}`);
  return (
    <>
      <time className="muted">{times.format(new Date(at))}</time>
      <span className={`badge ${direction === "to-agent" ? "good" : ""}`}>{direction.replace("-", " ")}</span>
      <span className="grow clip">
        {String(message.method ?? (message.error ? "error" : "result"))}{" "}
        <span className="muted">{String(detail)}</span>
      </span>
    </>
  );
}

function download(name: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text], { type: "application/jsonl" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
