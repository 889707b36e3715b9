import { ScrollText } from "lucide-react";
import type { AuditRecord } from "../../client/audit.ts";
import type { Me } from "../../client/tokens.ts";
import { useAudit } from "../api/audit.ts";
import { Data } from "../content/code.tsx";
import { Badge } from "../parts/badge.tsx";
import { FilterBar } from "../parts/controls/filter-bar.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { SearchField } from "../parts/controls/search-field.tsx";
import { Empty } from "../parts/empty.tsx";
import { Name } from "../parts/name.tsx";
import { Page } from "../parts/page.tsx";
import { PagedTable } from "../parts/paged-table.tsx";
import { UserName } from "../parts/user.tsx";
import { linkTo, sessionLink, useParameters } from "../shell/route.ts";

const CHOICES = {
  event: [
    "permission",
    "network",
    "path",
    "mode",
    "command",
    "mcp",
    "push",
    "pull_request",
    "trigger",
    "share",
    "copy",
    "shell",
    "forward",
    "hidden_prompt",
    "session",
    "sign_in",
    "token",
    "user",
    "reload",
  ],
  decision: ["allow", "deny", "ask", "cancelled"],
};
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

export function AuditPage({ me }: { me: Me }) {
  const [{ user, agent, event, decision, session, from, to }, set] = useParameters();
  const period = { since: startOfDay(from), until: startOfDay(to, 1) };
  const filters = {
    userContains: user?.trim(),
    agent,
    event,
    decision,
    sessionId: session?.trim(),
    ...period,
  };
  return (
    <Page title="Audit log" about="Decisions on sensitive operations, newest first.">
      <FilterBar byUser={me.admin} choices={CHOICES}>
        {Object.entries({ from, to }).map(([key, day = ""]) => (
          <label key={key} className="row muted day">
            {key === "from" ? "From" : "To"}
            <input
              type="date"
              max="9999-12-31"
              value={day}
              onChange={({ target }) => set({ [key]: target.value })}
            />
          </label>
        ))}
        <SearchField
          label="Filter by session"
          placeholder="Session id"
          value={session}
          onChange={(id) => set({ session: id })}
        />
      </FilterBar>
      <PagedTable
        query={useAudit(filters)}
        keyOf={(record) => JSON.stringify(record)}
        lead="Subject"
        columns={{
          Time: ({ at }) => <time dateTime={at}>{times.format(new Date(at))}</time>,
          Decision: ({ decision, answer }) => (
            <>
              <Badge word={decision} /> {answer === "always" && <Badge word="always" />}
            </>
          ),
          Subject: (record) => <Subject {...record} />,
          User: ({ user }) => <UserName of={user || "–"} />,
          By: ({ by }) => <UserName of={by} />,
          Session: ({ sessionId, agent = "–" }) =>
            sessionId ? (
              <a href={sessionLink(sessionId)}>
                <Name of={agent} />
              </a>
            ) : (
              <Name of={agent} />
            ),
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

/** In the reader's time zone, as the table is. A year that is still being typed is no filter yet. */
function startOfDay(day: string | undefined, daysLater = 0): string | undefined {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + daysLater);
  return date.getFullYear() >= 1970 && date.getFullYear() <= 9999 ? date.toISOString() : undefined;
}

function Subject({ event, rule, subject, user, by, sessionId }: AuditRecord) {
  const name = subject.title ?? Object.values(subject).find((value) => typeof value === "string");
  const summary = (
    <span className="grow">
      <bdi>{String(name ?? event)}</bdi>
      <small>{[event, rule].filter(Boolean).join(" · ")}</small>
    </span>
  );
  return (
    <Fold summary={summary}>
      <Data value={{ user, by, sessionId, ...subject }} />
      {sessionId && <a href={linkTo("audit", { session: sessionId })}>All records of this session</a>}
    </Fold>
  );
}
