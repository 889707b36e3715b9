import type { Me } from "../../client/tokens.ts";
import { useSchedules } from "../api/runs.ts";
import { Notice } from "../parts/notice.tsx";
import { Page } from "../parts/page.tsx";
import { RunList } from "../runs/list.tsx";
import { Schedules } from "../runs/schedules.tsx";
import { useRoute } from "../shell/route.ts";
import { RunPage } from "./run.tsx";

export function RunsPage({ me }: { me: Me }) {
  const [, id] = useRoute().split("/");
  return id && id !== "schedules" ? (
    <RunPage me={me} id={id} />
  ) : (
    <Overview me={me} isOfSchedules={Boolean(id)} />
  );
}

function Overview({ me, isOfSchedules }: { me: Me; isOfSchedules: boolean }) {
  const { data: schedules, error, refetch } = useSchedules();
  return (
    <Page
      title="Runs"
      about={`${me.admin ? "Every user's" : "Your"} unattended tasks and comparisons, newest first.`}
    >
      <nav className="tabs views" aria-label="Views">
        <a href="#/runs" aria-current={!isOfSchedules && "page"}>
          All runs
        </a>
        <a href="#/runs/schedules" aria-current={isOfSchedules && "page"}>
          Schedules
        </a>
      </nav>
      {isOfSchedules ? (
        <>
          <Notice error={error} retry={refetch} />
          {schedules && <Schedules me={me} schedules={schedules} />}
        </>
      ) : (
        <RunList me={me} schedules={schedules?.map(({ name }) => name) ?? []} />
      )}
    </Page>
  );
}
