import { shortDate } from "./periods.ts";

/** How many colours there are. The last stands for all the rest. */
export const SERIES = 6;

interface Props {
  /** Oldest first, each with a value for each series. */
  days: { day: string; values: number[] }[];
  format(value: number): string;
  label: string;
}

/** A stacked bar for each day. */
export function Bars({ days, format, label }: Props) {
  const totals = days.map(({ values }) => values.reduce((sum, value) => sum + value, 0));
  const top = roundedUp(Math.max(...totals));
  const dateAt = (index: number) => shortDate(days.at(index)?.day ?? 0);
  return (
    <figure className="bars" aria-label={label}>
      <div className="scale">
        {[top, top / 2, 0].map((value) => (
          <small key={value}>{format(value)}</small>
        ))}
      </div>
      <ol>
        {days.map(({ day, values }, index) => (
          <li key={day} title={`${dateAt(index)}: ${format(totals[index] ?? 0)}`}>
            {values.map(
              (value, series) =>
                value > 0 && (
                  <div key={series} data-series={series} style={{ height: `${(100 * value) / top}%` }} />
                ),
            )}
          </li>
        ))}
      </ol>
      <figcaption>
        <small>{dateAt(0)}</small>
        {days.length > 1 && <small>{dateAt(-1)}</small>}
      </figcaption>
    </figure>
  );
}

/** To a number whose half is round too. */
function roundedUp(value: number): number {
  if (value === 0) return 2;
  const step = 2 * 10 ** Math.floor(Math.log10(value / 2));
  return Math.ceil(value / step) * step;
}
