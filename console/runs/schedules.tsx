import { useMutation } from "@tanstack/react-query";
import { CalendarClock } from "lucide-react";
import type { Schedule } from "../../client/runs.ts";
import type { Me } from "../../client/tokens.ts";
import { refresh } from "../api/queries.ts";
import { fireSchedule } from "../api/runs.ts";
import { Age } from "../parts/age.tsx";
import { Button } from "../parts/controls/button.tsx";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { plural } from "../parts/plural.ts";
import { Table } from "../parts/table.tsx";
import { Time } from "../parts/time.tsx";
import { UserName } from "../parts/user.tsx";
import { linkTo } from "../shell/route.ts";

export function Schedules({ me, schedules }: { me: Me; schedules: Schedule[] }) {
  const firing = useMutation({ mutationFn: fireSchedule, onSettled: () => refresh("runs") });
  if (schedules.length === 0) {
    return (
      <Empty icon={CalendarClock} title={me.admin ? "There are no schedules" : "No schedule runs as you"}>
        The operator adds them under <code>schedules</code> in the config.
      </Empty>
    );
  }
  return (
    <>
      <Notice error={firing.error} />
      <Table
        rows={schedules}
        keyOf={({ name }) => name}
        lead="Schedule"
        columns={{
          Schedule: ({ name, cron, timezone, repositories }) => (
            <>
              <a href={linkTo("runs", { schedule: name })}>{name}</a>
              <small>{[`${cron} in ${timezone}`, ...repositories].join(" · ")}</small>
            </>
          ),
          ...(me.admin && { User: ({ user }: Schedule) => <UserName of={user} /> }),
          State: (schedule) => <State {...schedule} />,
          "Last run": ({ firedAt }) => (firedAt ? <Age of={firedAt} /> : "never"),
          Next: ({ nextAt }) => (nextAt ? <Time of={nextAt} /> : "none"),
          ...(me.admin && {
            Action: ({ name, state }: Schedule) => (
              <Button
                aria-label={`Run now: ${name}`}
                disabled={firing.isPending || state === "running"}
                onClick={() => firing.mutate(name)}
              >
                Run now
              </Button>
            ),
          }),
        }}
      />
    </>
  );
}

function State({ state, failures }: Schedule) {
  if (state === "running") return <span className="badge good">running</span>;
  if (state === "paused")
    return <span className="badge bad">paused after {plural(failures, "failure")}</span>;
  if (failures > 0)
    return (
      <span className="badge warn">{failures === 1 ? "failed last time" : `failed ${failures} times`}</span>
    );
  return <span className="badge">waiting</span>;
}
