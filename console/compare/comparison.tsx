import { useMutation } from "@tanstack/react-query";
import { refresh } from "../api/queries.ts";
import { cancelRun, useRun } from "../api/runs.ts";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { Column } from "./column.tsx";

/** One prompt, and each agent's answer. */
export function Comparison({ id, number }: { id: string; number: number }) {
  const { data: run, error, refetch } = useRun(id);
  const stop = useMutation({ mutationFn: () => cancelRun(id), onSuccess: () => refresh("runs") });
  const checkout = run?.results.find((result) => result.checkout)?.checkout;
  const isStopping = stop.isPending || stop.isSuccess;
  return (
    <section className="comparison" aria-label={`Prompt ${number}`}>
      <header className="row">
        <h2>Prompt {number}</h2>
        <span className="grow clip muted">{checkout && `${checkout.repository} at ${checkout.ref}`}</span>
        {run?.state === "running" && (
          <Button disabled={isStopping} onClick={() => stop.mutate()}>
            {isStopping ? "Stopping…" : "Stop all"}
          </Button>
        )}
      </header>
      <Notice error={error} retry={refetch} />
      <Notice error={stop.error} />
      <div className="columns">
        {run?.results.map((result, index) => (
          <Column key={index} result={result} />
        ))}
      </div>
    </section>
  );
}
