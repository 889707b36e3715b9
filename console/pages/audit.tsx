import { ScrollText } from "lucide-react";
import { useState } from "react";
import { type Filters, useAudit } from "../api/queries.ts";
import type { AuditRecord, Me } from "../api/types.ts";
import { Data } from "../content/code.tsx";
import { Badge } from "../parts/badge.tsx";
import { Empty } from "../parts/empty.tsx";
import { FilterBar } from "../parts/filter-bar.tsx";
import { Fold } from "../parts/fold.tsx";
import { Page } from "../parts/page.tsx";
import { PagedTable } from "../parts/paged-table.tsx";
import { sessionLink } from "../shell/route.ts";

const CHOICES = {
  event: ["permission", "path", "mode", "command", "mcp", "sign_in", "hidden_prompt"],
  decision: ["allow", "deny", "ask", "cancelled"],
};
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

export function AuditPage({ me }: { me: Me }) {
  const [filters, setFilters] = useState<Filters>({});
  return (
    <Page
      title="Audit log"
      about="Decisions on sensitive operations, newest first."
      tools={<FilterBar filters={filters} onChange={setFilters} byUser={me.admin} choices={CHOICES} />}
    >
      <PagedTable
        query={useAudit(filters)}
        keyOf={({ at }, index) => `${at} ${index}`}
        lead="Subject"
        columns={{
          Time: ({ at }) => <time dateTime={at}>{times.format(new Date(at))}</time>,
          Decision: ({ decision }) => <Badge word={decision} />,
          Subject: (record) => <Subject {...record} />,
          User: ({ user }) => user || "–",
          By: ({ by }) => by,
          Session: ({ sessionId, agent = "–" }) =>
            sessionId ? <a href={sessionLink(sessionId)}>{agent}</a> : agent,
        }}
        empty={
          <Empty
            icon={ScrollText}
            title={Object.values(filters).some(Boolean) ? "No record matches" : "No records yet"}
          >
            Permission requests, refused paths and failed sign-ins are recorded here.
          </Empty>
        }
      />
    </Page>
  );
}

function Subject({ event, rule, subject }: AuditRecord) {
  const name = subject.title ?? Object.values(subject).find((value) => typeof value === "string");
  const summary = (
    <span className="grow">
      {String(name ?? event)}
      <small>{[event, rule].filter(Boolean).join(" · ")}</small>
    </span>
  );
  return (
    <Fold summary={summary}>
      <Data value={subject} />
    </Fold>
  );
}
