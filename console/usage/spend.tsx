import { addUsage, type Usage } from "../../client/usage.ts";
import type { DailyUsage } from "../api/usage.ts";
import { Fold } from "../parts/controls/fold.tsx";
import { Figures } from "../parts/figures.tsx";
import { type Layout, Table } from "../parts/table.tsx";
import { UserLabel } from "../parts/user.tsx";
import { costOf, dollars, exactly, tokens, tokensOf } from "./amounts.ts";
import { Bars, SERIES } from "./bars.tsx";
import { shortDate } from "./periods.ts";

const AMOUNTS: Layout<Usage>["columns"] = {
  Calls: ({ requests }) => exactly(requests),
  Input: ({ inputTokens }) => exactly(inputTokens),
  Cached: ({ cachedTokens }) => exactly(cachedTokens),
  Output: ({ outputTokens }) => exactly(outputTokens),
  Cost: (usage) => <b>{costOf(usage)}</b>,
};

interface Props {
  /** At least one. */
  rows: DailyUsage[];
  days: string[];
  /** What the rows' names are: User, Agent or Model. */
  heading: string;
  wantsTokens: boolean;
}

/** The totals, the plot and the tables of one period. */
export function Spend({ rows, days, heading, wantsTokens }: Props) {
  const total = sum(rows);
  const inTokens = wantsTokens || total.usd === null;
  const measure = (usage: Usage) => (inTokens ? tokensOf(usage) : (usage.usd ?? 0));
  const groups = totalsBy("name", rows).sort((a, b) => measure(b) - measure(a));
  const series = new Map(groups.map(({ key }, rank) => [key, Math.min(rank, SERIES - 1)]));
  const valuesOn = (day: string) =>
    Array.from({ length: SERIES }, (_, index) =>
      rows
        .filter((row) => row.day === day && series.get(row.name) === index)
        .reduce((value, row) => value + measure(row), 0),
    );

  return (
    <>
      <section className="card stack" aria-label="Spend">
        <Figures
          of={{
            Cost: costOf(total),
            Tokens: exactly(tokensOf(total)),
            "Model calls": exactly(total.requests),
          }}
        />
        <Bars
          label={inTokens ? "Tokens each day" : "Cost each day"}
          days={days.map((day) => ({ day, values: valuesOn(day) }))}
          format={inTokens ? tokens : dollars}
        />
        {total.unpricedRequests && (
          <small>
            The cost leaves out calls to models with no price: {total.unpricedRequests} of {total.requests}.
            The operator can add one under <code>prices</code>.
          </small>
        )}
      </section>
      <Table
        rows={groups}
        keyOf={({ key }) => key}
        lead={heading}
        columns={{
          [heading]: ({ key: name }) => (
            <>
              <span className="swatch" data-series={series.get(name)} />{" "}
              {heading === "User" ? <UserLabel of={name} /> : name}
            </>
          ),
          ...AMOUNTS,
        }}
      />
      <Fold className="each-day" summary="Each day">
        <Table
          rows={totalsBy("day", rows).sort((a, b) => b.key.localeCompare(a.key))}
          keyOf={({ key }) => key}
          lead="Day"
          columns={{ Day: ({ key }) => shortDate(key), ...AMOUNTS }}
        />
      </Fold>
    </>
  );
}

function totalsBy(field: "name" | "day", rows: DailyUsage[]): (Usage & { key: string })[] {
  const keys = [...new Set(rows.map((row) => row[field]))];
  return keys.map((key) => ({ ...sum(rows.filter((row) => row[field] === key)), key }));
}

function sum(rows: Usage[]): Usage {
  return rows.reduce(addUsage);
}
