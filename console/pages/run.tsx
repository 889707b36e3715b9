import { useMutation } from "@tanstack/react-query";
import { Columns2, RotateCw, SearchX, Trash2 } from "lucide-react";
import type { Me } from "../../client/tokens.ts";
import { refresh } from "../api/queries.ts";
import { failedWith } from "../api/request.ts";
import { deleteRun, retryRun, useRun } from "../api/runs.ts";
import { Button, IconButton } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Time } from "../parts/time.tsx";
import { Title } from "../parts/title.tsx";
import { UserLabel } from "../parts/user.tsx";
import { CancelRun } from "../runs/cancel.tsx";
import { originOf } from "../runs/origin.ts";
import { Report } from "../runs/report.tsx";
import { linkTo } from "../shell/route.ts";

export function RunPage({ me, id }: { me: Me; id: string }) {
  const { data: run, error, refetch } = useRun(id);
  const retry = useMutation({ mutationFn: () => retryRun(id), onSuccess: () => refresh("runs") });
  const removal = useMutation({
    mutationFn: () => deleteRun(id),
    onSuccess: () => {
      location.replace("#/runs");
      refresh("runs");
    },
  });
  if (failedWith(error, 404)) {
    return (
      <Empty icon={SearchX} title="There is no such run">
        It may be over 7 days old, or be another user's. <a href="#/runs">See your runs</a>.
      </Empty>
    );
  }
  if (!run) return <Notice error={error} retry={refetch} />;

  const isOwn = run.user === me.name;
  const tryAgain = () =>
    retry.mutate(undefined, { onSuccess: (next) => location.assign(linkTo(`runs/${next.id}`)) });
  return (
    <div className="page run">
      <header className="row wrap">
        <div className="grow">
          <h1>
            <Title of={run.title} />
          </h1>
          <p className="muted">
            <a href="#/runs">Run</a> of <UserLabel of={run.user} /> · <Time of={run.createdAt} />
            {originOf(run) && ` · ${originOf(run)}`}
          </p>
        </div>
        <div className="row wrap">
          {run.results.length > 1 && (
            <a className="button" href={linkTo("compare", { runs: id })}>
              <Columns2 /> Side by side
            </a>
          )}
          {run.state === "running" && <CancelRun id={id} label="Cancel" />}
          {run.state === "done" && isOwn && run.title !== undefined && (
            <Button disabled={retry.isPending} onClick={singleClick(tryAgain)}>
              <RotateCw /> Try again
            </Button>
          )}
          {run.state === "done" && (
            <IconButton
              icon={Trash2}
              label="Delete the run"
              onClick={() => confirm("Delete this run for good? Its sessions stay.") && removal.mutate()}
            />
          )}
        </div>
      </header>
      <Notice error={removal.error} />
      <Notice error={error} retry={refetch} />
      <Notice error={retry.error} />
      <div className="columns">
        {run.results.map((result, index) => (
          <Report key={index} run={run} result={result} />
        ))}
      </div>
    </div>
  );
}
