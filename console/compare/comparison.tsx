import { useRun } from "../api/runs.ts";
import { Notice } from "../parts/notice.tsx";
import { CancelRun } from "../runs/cancel.tsx";
import { linkTo } from "../shell/route.ts";
import { Column } from "./column.tsx";

/** One prompt, and each agent's answer. */
export function Comparison({ id, number }: { id: string; number: number }) {
  const { data: run, error, refetch } = useRun(id);
  const checkout = run?.results.find((result) => result.checkout)?.checkout;
  return (
    <section className="comparison" aria-label={`Prompt ${number}`}>
      <header className="row wrap">
        <h2>
          <a href={linkTo(`runs/${id}`)} title="Open its run">
            Prompt {number}
          </a>
        </h2>
        <span className="grow clip muted">{checkout && `${checkout.repository} at ${checkout.ref}`}</span>
        {run?.state === "running" && <CancelRun id={id} label="Stop all" />}
      </header>
      <Notice error={error} retry={refetch} />
      <div className="columns">
        {run?.results.map((result, index) => (
          <Column key={index} result={result} />
        ))}
      </div>
    </section>
  );
}
