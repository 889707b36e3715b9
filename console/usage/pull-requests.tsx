import { type Dates, usePullRequestTotals } from "../api/usage.ts";
import { Notice } from "../parts/notice.tsx";
import { Table } from "../parts/table.tsx";
import { dollars, exactly } from "./amounts.ts";

export function PullRequests({ dates }: { dates: Dates }) {
  const { data: agents = [], error, refetch } = usePullRequestTotals(dates);
  if (agents.length === 0) return <Notice error={error} retry={refetch} />;
  return (
    <section className="pull-request-totals" aria-label="Pull requests">
      <header>
        <h2>Pull requests</h2>
        <p className="muted">
          Those that were opened in this period, and what they have cost. An open one counts up to its last
          push.
        </p>
      </header>
      <Table
        rows={agents}
        keyOf={({ agent }) => agent}
        lead="Agent"
        columns={{
          Agent: ({ agent }) => agent,
          Opened: ({ opened }) => exactly(opened),
          Merged: ({ merged }) => exactly(merged),
          "Cost of all": ({ usd }) => priceOf(usd),
          "Mean cost of a merged one": ({ merged, usdPerMerged }) =>
            merged > 0 && <b>{priceOf(usdPerMerged)}</b>,
        }}
      />
    </section>
  );
}

function priceOf(usd: number | null): string {
  return usd === null ? "no price" : dollars(usd);
}
