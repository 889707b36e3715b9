import { MessagesSquare } from "lucide-react";
import { useState } from "react";
import { type Filters, useSessions } from "../api/queries.ts";
import type { Me, Session } from "../api/types.ts";
import { Age } from "../parts/age.tsx";
import { Empty } from "../parts/empty.tsx";
import { FilterBar } from "../parts/filter-bar.tsx";
import { Page } from "../parts/page.tsx";
import { PagedTable } from "../parts/paged-table.tsx";
import { SessionState } from "../parts/session-state.tsx";
import { sessionLink } from "../shell/route.ts";

export function SessionsPage({ me }: { me: Me }) {
  const [filters, setFilters] = useState<Filters>({});
  return (
    <Page
      title="Sessions"
      about={`${me.admin ? "Every user's" : "Your"} conversations, whichever client began them.`}
      tools={<FilterBar filters={filters} onChange={setFilters} byUser={me.admin} />}
    >
      <PagedTable
        query={useSessions(filters)}
        keyOf={({ id }) => id}
        lead="Title"
        columns={{
          Title: ({ id, title }) => <a href={sessionLink(id)}>{title || "Untitled"}</a>,
          ...(me.admin && { User: ({ user }: Session) => user }),
          Agent: ({ agent }) => agent,
          State: (session) => <SessionState {...session} />,
          Turns: ({ turns }) => turns,
          Updated: ({ updatedAt }) => <Age of={updatedAt} />,
        }}
        empty={
          <Empty
            icon={MessagesSquare}
            title={Object.values(filters).some(Boolean) ? "No session matches" : "No sessions yet"}
          >
            <a href="#/">Start a chat</a>, or connect an editor or a script to the gateway.
          </Empty>
        }
      />
    </Page>
  );
}
