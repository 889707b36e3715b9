import { ListChecks } from "lucide-react";
import { RUN_OUTCOMES, RUN_STATUSES, type Run } from "../../client/runs.ts";
import type { Me } from "../../client/tokens.ts";
import { addUsage } from "../../client/usage.ts";
import { useRepositories } from "../api/checkouts.ts";
import { useRuns } from "../api/runs.ts";
import { PullRequestLink } from "../checkout/pull-request.tsx";
import { Age } from "../parts/age.tsx";
import { FilterBar } from "../parts/controls/filter-bar.tsx";
import { SearchField } from "../parts/controls/search-field.tsx";
import { Empty } from "../parts/empty.tsx";
import { Name } from "../parts/name.tsx";
import { PagedTable } from "../parts/paged-table.tsx";
import { Title } from "../parts/title.tsx";
import { UserName } from "../parts/user.tsx";
import { linkTo, useParameters } from "../shell/route.ts";
import { costOf } from "../usage/amounts.ts";
import { originOf } from "./origin.ts";
import { RunVerdict } from "./verdict.tsx";

/** Whoever looks for a failed run means any of these. */
const ANY_FAILURE = { name: "any_failure", outcomes: "failed,verify_failed,incomplete" };

export function RunList({ me, schedules }: { me: Me; schedules: string[] }) {
  const [{ title, user, status, outcome, repository, schedule }, set] = useParameters();
  const repositories = useRepositories()?.map(({ name }) => name) ?? [];
  const filters = {
    titleContains: title?.trim(),
    userContains: user?.trim(),
    outcome: outcome === ANY_FAILURE.name ? ANY_FAILURE.outcomes : outcome,
    ...{ status, repository, schedule },
  };
  const choices = {
    status: RUN_STATUSES,
    outcome: [ANY_FAILURE.name, ...RUN_OUTCOMES],
    repository: repositories,
    schedule: schedules,
  };
  return (
    <>
      <FilterBar byUser={me.admin} byAgent={false} choices={choices} spelled={["outcome"]}>
        <SearchField
          label="Search by title"
          placeholder="Search titles"
          value={title}
          onChange={(text) => set({ title: text })}
        />
      </FilterBar>
      <PagedTable
        query={useRuns(filters)}
        keyOf={({ id }) => id}
        lead="Run"
        columns={{
          Run: (run) => (
            <>
              <a href={linkTo(`runs/${run.id}`)}>
                <Title of={run.title} />
              </a>
              <small>{originOf(run)}</small>
            </>
          ),
          ...(me.admin && { User: ({ user }: Run) => <UserName of={user} /> }),
          Outcome: ({ results }) =>
            results.map((result, index) => (
              <div key={index} className="row result">
                <Name of={result.agent} /> <RunVerdict result={result} />
                {result.pullRequest && <PullRequestLink {...result.pullRequest} />}
              </div>
            )),
          Cost: costOfRun,
          Created: ({ createdAt }) => <Age of={createdAt} />,
        }}
        empty={
          <Empty
            icon={ListChecks}
            title={Object.values(filters).some(Boolean) ? "No run matches" : "No runs yet"}
          >
            A run comes from <a href="#/compare">Compare</a>, a schedule, a forge or the API, and is kept for
            7 days.
          </Empty>
        }
      />
    </>
  );
}

function costOfRun({ results }: Run): string | undefined {
  const usages = results.flatMap(({ usage }) => usage ?? []);
  return usages.length > 0 ? costOf(usages.reduce(addUsage)) : undefined;
}
