import { ScrollText } from "lucide-react";
import { AUDIT_EVENTS } from "../../client/audit.ts";
import type { Me } from "../../client/tokens.ts";
import { useAudit } from "../api/audit.ts";
import { Subject } from "../audit/subject.tsx";
import { Badge } from "../parts/badge.tsx";
import { Button } from "../parts/controls/button.tsx";
import { FilterBar } from "../parts/controls/filter-bar.tsx";
import { SearchField } from "../parts/controls/search-field.tsx";
import { Empty } from "../parts/empty.tsx";
import { Name } from "../parts/name.tsx";
import { Page } from "../parts/page.tsx";
import { PagedTable } from "../parts/paged-table.tsx";
import { UserName } from "../parts/user.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";

const CHOICES = { event: [...AUDIT_EVENTS], decision: ["allow", "deny", "ask", "cancelled"] };
/** By their keys in the page's address. */
const SEARCHES = {
  command: { label: "Filter by command", placeholder: "Command" },
  host: { label: "Filter by host", placeholder: "Host" },
  by: { label: "Filter by who acted", placeholder: "Who acted" },
  session: { label: "Filter by session", placeholder: "Session id" },
};
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

export function AuditPage({ me }: { me: Me }) {
  const [parameters, set] = useParameters();
  const { user, by, host, command, agent, event, decision, session, from, to } = parameters;
  const period = { since: startOfDay(from), until: startOfDay(to, 1) };
  const filters = {
    userContains: user?.trim(),
    byContains: by?.trim(),
    hostContains: host?.trim(),
    commandContains: command?.trim(),
    agent,
    event,
    decision,
    sessionId: session?.trim(),
    ...period,
  };
  const query = useAudit(filters);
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
        {Object.entries(SEARCHES).map(([key, words]) => (
          <SearchField
            key={key}
            {...words}
            value={parameters[key]}
            onChange={(text) => set({ [key]: text })}
          />
        ))}
      </FilterBar>
      <PagedTable
        query={query}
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
          Session: ({ sessionId, sessionDeleted, agent = "–" }) =>
            sessionId && !sessionDeleted ? (
              <a href={sessionLink(sessionId)}>
                <Name of={agent} />
              </a>
            ) : (
              <>
                <Name of={agent} /> {sessionDeleted && <Badge word="deleted" />}
              </>
            ),
        }}
        empty={
          query.hasNextPage ? (
            <Empty icon={ScrollText} title="No recent record matches">
              <Button disabled={query.isFetching} onClick={() => query.fetchNextPage()}>
                Search older records
              </Button>
            </Empty>
          ) : (
            <Empty
              icon={ScrollText}
              title={Object.values(filters).some(Boolean) ? "No record matches" : "No records yet"}
            >
              Permission requests, refused paths and failed sign-ins are recorded here.
            </Empty>
          )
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
