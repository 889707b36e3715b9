import type { RunResult } from "../../client/runs.ts";
import { Output } from "../content/output.tsx";
import { Notice } from "../parts/notice.tsx";

/** Why a result has failed, if it has, with all that a failed script printed. */
export function Failure({ outcome, error, stopReason }: RunResult) {
  if (error?.output) {
    // The rest of the message is the end of that output.
    const [cause] = error.message.split("\n");
    return (
      <>
        <Notice error={cause} />
        <Output text={error.output.trimEnd()} />
      </>
    );
  }
  const stop =
    outcome === "failed" && stopReason
      ? `The agent stopped early, with the reason \`${stopReason}\`.`
      : undefined;
  return <Notice error={error ?? stop} />;
}
