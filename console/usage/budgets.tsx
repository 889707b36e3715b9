import type { Allowance } from "../../client/usage.ts";
import { labelOf } from "../../client/users.ts";
import { isOidc, usePeople } from "../api/people.ts";
import { useBudgets } from "../api/usage.ts";
import { Notice } from "../parts/notice.tsx";
import { Time } from "../parts/time.tsx";
import { dollars, exactly } from "./amounts.ts";

const NEARLY_SPENT = 0.8;

export function Budgets() {
  const { data: budgets = [], error, refetch } = useBudgets();
  const personOf = usePeople(budgets.some(({ user }) => isOidc(user)));
  if (budgets.length === 0) return <Notice error={error} retry={refetch} />;
  return (
    <>
      <h2>Budgets</h2>
      <div className="tiles">
        {budgets.map(({ user, per, resetsAt, ...limits }) => (
          <section
            key={user}
            className="card stack budget"
            aria-label={`Budget of ${labelOf(personOf(user))}`}
          >
            <header>
              <h3>{labelOf(personOf(user))}</h3>
              <small>
                Each {per}. Starts again <Time of={resetsAt} />
              </small>
            </header>
            {limits.usd && <Gauge {...limits.usd} format={dollars} />}
            {limits.tokens && <Gauge {...limits.tokens} format={exactly} unit=" tokens" />}
          </section>
        ))}
      </div>
    </>
  );
}

interface GaugeProps extends Allowance {
  format(value: number): string;
  unit?: string;
}

function Gauge({ limit, spent, left, format, unit = "" }: GaugeProps) {
  const tone = left <= 0 ? "bad" : spent >= limit * NEARLY_SPENT ? "warn" : "";
  return (
    <label className="balance">
      <span className="row wrap">
        <b className={tone}>{left > 0 ? `${format(left)}${unit} left` : "Spent"}</b>
        <small>
          {format(spent)} of {format(limit)}
        </small>
      </span>
      <progress className={tone} value={spent} max={limit} />
    </label>
  );
}
