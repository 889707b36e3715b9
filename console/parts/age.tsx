import { useEffect, useState } from "react";
import { DAY, HOUR, MINUTE } from "../../client/durations.ts";

const TICK_MS = 30_000;
const UNITS = [
  ["day", DAY],
  ["hour", HOUR],
  ["minute", MINUTE],
] as const;
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export function Age({ of }: { of: string }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), TICK_MS);
    return () => clearInterval(timer);
  }, []);

  const age = now - Date.parse(of);
  const unit = UNITS.find(([, size]) => age >= size);
  return (
    <time dateTime={of} title={new Date(of).toLocaleString()}>
      {unit ? relative.format(-Math.floor(age / unit[1]), unit[0]) : "just now"}
    </time>
  );
}
