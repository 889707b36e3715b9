import { DAY } from "../../client/durations.ts";
import { type Balance, periodOf } from "../../client/usage.ts";

export interface Period {
  name: string;
  /** What stands for it in the page's address. */
  parameters: { period?: string; days?: string };
  /** The end is not included. */
  range(now: number): { start: number; end: number };
}

const dates = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const USUAL = lastDays(30);

export const PERIODS: Period[] = [
  current("Today", "day"),
  current("This week", "week"),
  previous("Last week", "week"),
  current("This month", "month"),
  previous("Last month", "month"),
  lastDays(7),
  USUAL,
  lastDays(90),
];

export function periodIn({ period, days }: Period["parameters"]): Period {
  return PERIODS.find(({ parameters }) => parameters.period === period && parameters.days === days) ?? USUAL;
}

/** As ISO dates, oldest first. */
export function daysOf({ start, end }: ReturnType<Period["range"]>): string[] {
  return Array.from({ length: (end - start) / DAY }, (_, index) => dateOf(start + index * DAY));
}

export function dateOf(time: number): string {
  return new Date(time).toISOString().slice(0, 10);
}

export function shortDate(day: string | number): string {
  return dates.format(new Date(day));
}

function current(name: string, per: Balance["per"]): Period {
  return { name, parameters: { period: `this-${per}` }, range: (now) => periodOf(per, now) };
}

function previous(name: string, per: Balance["per"]): Period {
  const range = (now: number) => periodOf(per, periodOf(per, now).start - 1);
  return { name, parameters: { period: `last-${per}` }, range };
}

function lastDays(count: number): Period {
  const range = (now: number) => {
    const { end } = periodOf("day", now);
    return { start: end - count * DAY, end };
  };
  return { name: `Last ${count} days`, parameters: { days: String(count) }, range };
}
