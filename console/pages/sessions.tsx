import { MessagesSquare } from "lucide-react";
import type { Session } from "../../client/sessions.ts";
import type { Me } from "../../client/tokens.ts";
import { useRepositories } from "../api/checkouts.ts";
import { useSessions } from "../api/sessions.ts";
import { Age } from "../parts/age.tsx";
import { FilterBar } from "../parts/controls/filter-bar.tsx";
import { SearchField } from "../parts/controls/search-field.tsx";
import { Empty } from "../parts/empty.tsx";
import { Name } from "../parts/name.tsx";
import { Page } from "../parts/page.tsx";
import { PagedTable } from "../parts/paged-table.tsx";
import { SessionState } from "../parts/session-state.tsx";
import { Title } from "../parts/title.tsx";
import { UserName } from "../parts/user.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";

export function SessionsPage({ me }: { me: Me }) {
  const [{ title, user, agent, shared }, set] = useParameters();
  const filters = { titleContains: title?.trim(), userContains: user?.trim(), agent };
  const showsOwners = me.admin || Boolean(shared);
  const hasRepositories = Boolean(useRepositories()?.length);
  return (
    <Page
      title="Sessions"
      about={`${me.admin ? "Every user's" : "Your"} conversations, whichever client began them.`}
    >
      <nav className="tabs views" aria-label="Views">
        <a href="#/sessions" aria-current={!shared && "page"}>
          {me.admin ? "All" : "Mine"}
        </a>
        <a href="#/sessions?shared=true" aria-current={Boolean(shared) && "page"}>
          Shared with me
        </a>
      </nav>
      <FilterBar byUser={showsOwners}>
        <SearchField
          label="Search by title"
          placeholder="Search titles"
          value={title}
          onChange={(text) => set({ title: text })}
        />
      </FilterBar>
      <PagedTable
        query={useSessions({ ...filters, shared })}
        keyOf={({ id }) => id}
        lead="Title"
        columns={{
          Title: ({ id, title }) => (
            <a href={sessionLink(id)}>
              <Title of={title} />
            </a>
          ),
          ...(showsOwners && { User: ({ user }: Session) => <UserName of={user} /> }),
          Agent: ({ agent }) => <Name of={agent} />,
          ...(hasRepositories && { Repository: ({ checkout }: Session) => checkout?.repository }),
          State: (session) => <SessionState {...session} />,
          Turns: ({ turns }) => turns,
          Updated: ({ updatedAt }) => <Age of={updatedAt} />,
        }}
        empty={
          <Empty
            icon={MessagesSquare}
            title={Object.values(filters).some(Boolean) ? "No session matches" : "No sessions yet"}
          >
            {shared ? (
              "When another user shares a session with you, it is listed here."
            ) : (
              <>
                <a href="#/">Start a chat</a>, or connect an editor or a script to the gateway. Other users'
                sessions are under <a href="#/sessions?shared=true">those shared with you</a>.
              </>
            )}
          </Empty>
        }
      />
    </Page>
  );
}
