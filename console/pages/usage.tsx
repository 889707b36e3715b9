import { ChartColumn } from "lucide-react";
import type { Me } from "../../client/tokens.ts";
import { type Group, useDailyUsage } from "../api/usage.ts";
import { Choice } from "../parts/controls/choice.tsx";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Page } from "../parts/page.tsx";
import { useParameters } from "../shell/route.ts";
import { Budgets } from "../usage/budgets.tsx";
import { dateOf, daysOf, PERIODS, periodIn } from "../usage/periods.ts";
import { PullRequests } from "../usage/pull-requests.tsx";
import { Spend } from "../usage/spend.tsx";

const HEADINGS: Record<Group, string> = {
  user: "User",
  agent: "Agent",
  model: "Model",
  repository: "Repository",
};

export function UsagePage({ me }: { me: Me }) {
  const [parameters, set] = useParameters();
  const groups: [Group, ...Group[]] = me.admin
    ? ["user", "agent", "model", "repository"]
    : ["agent", "model", "repository"];
  const group = groups.find((name) => name === parameters.by) ?? groups[0];
  const period = periodIn(parameters);
  const range = period.range(Date.now());
  const dates = { since: dateOf(range.start), until: dateOf(range.end) };
  const { data: rows, error, refetch } = useDailyUsage(group, dates);
  return (
    <Page
      title="Usage"
      about={`What ${me.admin ? "everyone's" : "your"} model calls cost. Days are in UTC, and a week starts on Monday.`}
    >
      <search className="row wrap">
        <Choice
          label="Period"
          value={PERIODS.indexOf(period)}
          options={PERIODS.map(({ name }, id) => ({ id, name }))}
          onChoose={(index) =>
            set({ period: undefined, days: undefined, ...PERIODS[Number(index)]?.parameters })
          }
        />
        <Choice
          label="Group"
          value={group}
          options={groups.map((name) => ({ id: name, name: `By ${name}` }))}
          onChoose={(by) => set({ by })}
        />
        <Choice
          label="Measure"
          value={parameters.in ?? ""}
          options={[
            { id: "", name: "In dollars" },
            { id: "tokens", name: "In tokens" },
          ]}
          onChoose={(unit) => set({ in: unit })}
        />
      </search>
      <Notice error={error} retry={refetch} />
      {rows?.length === 0 && (
        <Empty icon={ChartColumn} title="Nothing was spent in this period">
          Model calls are counted here, whichever client began the session.
        </Empty>
      )}
      {rows?.[0] && (
        <Spend
          rows={rows}
          days={daysOf(range)}
          heading={HEADINGS[group]}
          wantsTokens={parameters.in === "tokens"}
        />
      )}
      <Budgets />
      <PullRequests dates={dates} />
    </Page>
  );
}
