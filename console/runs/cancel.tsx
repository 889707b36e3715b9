import { useMutation } from "@tanstack/react-query";
import { refresh } from "../api/queries.ts";
import { cancelRun } from "../api/runs.ts";
import { Button } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Notice } from "../parts/notice.tsx";

/** For a run that has yet to end. */
export function CancelRun({ id, label }: { id: string; label: string }) {
  const { mutate, error, isPending, isSuccess } = useMutation({
    mutationFn: () => cancelRun(id),
    onSuccess: () => refresh("runs"),
  });
  const isStopping = isPending || isSuccess;
  return (
    <>
      <Button disabled={isStopping} onClick={singleClick(mutate)}>
        {isStopping ? "Stopping…" : label}
      </Button>
      <Notice error={error} />
    </>
  );
}
