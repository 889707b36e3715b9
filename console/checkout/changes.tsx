import { useMutation } from "@tanstack/react-query";
import {
  CloudUpload,
  Download,
  FileDiff,
  FlaskConical,
  GitPullRequestArrow,
  RefreshCw,
  Undo2,
} from "lucide-react";
import type { Checkout } from "../../client/checkouts.ts";
import type { Session } from "../../client/sessions.ts";
import { requestPatch, SLOW_MS, useChanges, useRepository } from "../api/checkouts.ts";
import { refresh } from "../api/queries.ts";
import { refusedWith, request, sessionPath } from "../api/request.ts";
import { Button, IconButton } from "../parts/controls/button.tsx";
import { Choice } from "../parts/controls/choice.tsx";
import { download } from "../parts/download.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { plural } from "../parts/plural.ts";
import { Working } from "../parts/working.tsx";
import { useParameters } from "../shell/route.ts";
import { ChangedFiles } from "./changed-files.tsx";
import type { CheckoutEvent } from "./events.ts";
import { Unsent, useCommenting } from "./line-comment.tsx";
import { LineCounts } from "./line-counts.tsx";
import { Push } from "./push.tsx";
import { type Undone, UndoneRemark } from "./remarks.tsx";
import { Review } from "./review.tsx";
import type { Pushing, PushRoute } from "./use-pushing.ts";

interface Props {
  session: Session;
  checkout: Checkout;
  /** An admin or a viewer may read another user's changes, and no more. */
  isOwn: boolean;
  /** Those since the last turn began. */
  events: CheckoutEvent[];
  pushing: Pushing;
}

export function Changes({ session, checkout, isOwn, events, pushing }: Props) {
  const { id, turns, state, copiedTurns = 0 } = session;
  const [parameters, set] = useParameters();
  const numbers = Array.from({ length: turns - copiedTurns }, (_, index) => turns - index);
  const turn = numbers.find((number) => String(number) === parameters.turn);
  const scope = turn ? { turn } : { branch: pushing.reviewedBranch };
  const { data: changes, error, refetch } = useChanges(id, scope);
  // The session is polled, so it has the pull request's latest state.
  const whole = changes && "tree" in changes ? { ...changes, pullRequest: session.pullRequest } : undefined;
  const repository = useRepository(checkout.repository);
  const commenting = useCommenting(id);
  const action = useMutation({ mutationFn: (work: () => Promise<unknown>) => work() });

  const post = (route: string, json?: object) =>
    request(`${sessionPath(id)}/${route}`, { method: "POST", json, timeout: SLOW_MS }).finally(() =>
      refresh("files", "sessions"),
    );
  const verify = useMutation({ mutationFn: () => post("verify") });
  const savePatch = async () =>
    download(
      `${id.slice(0, 8)}${turn ? `-turn-${turn}` : ""}.patch`,
      await (await requestPatch(id, scope)).blob(),
    );
  const toggleOf = (route: PushRoute) => {
    const isShown = pushing.form === route && !turn;
    const onClick = () => {
      // A push is of the whole task, so that is what must be on the page.
      set({ turn: "" });
      pushing.show(isShown ? undefined : route);
    };
    return { "aria-expanded": isShown, onClick };
  };

  const isRunning = state === "running" || verify.isPending;
  const isBusy = isRunning || action.isPending;
  const undos = turns > copiedTurns ? events.filter((event) => event.type === "undone") : [];
  const latest = undos.at(-1);
  const undone = stackOf(undos).at(-1);
  const last = (undone?.turn ?? turns + 1) - 1;
  const first = turn ?? last;
  return (
    <div className="page">
      <div className="row wrap">
        <Choice
          label="Changes of"
          value={turn ?? ""}
          options={[
            { id: "", name: "The whole task" },
            ...numbers.map((number) => ({ id: number, name: `Turn ${number}` })),
          ]}
          onChoose={(chosen) => set({ turn: chosen })}
        />
        <span className="muted tally">
          {changes?.files[0] && (
            <>
              {plural(changes.files.length, "file")} <LineCounts files={changes.files} />
            </>
          )}
        </span>
        <IconButton icon={RefreshCw} label="Refresh" onClick={() => refresh("files", "sessions")} />
        <IconButton
          icon={Download}
          label="Download the patch"
          disabled={!changes?.files.length}
          onClick={() => action.mutate(savePatch)}
        />
        {isOwn && (
          <span className="row actions">
            {first > copiedTurns && first <= last && (
              <Button disabled={isBusy} onClick={() => action.mutate(() => post("undo", { turn: first }))}>
                <Undo2 /> Undo {first === last ? `turn ${last}` : `turns ${first}–${last}`}
              </Button>
            )}
            {repository?.verify && (
              <Button disabled={isBusy} onClick={() => verify.mutate()}>
                <FlaskConical /> Verify
              </Button>
            )}
            <Button {...toggleOf("push")}>
              <CloudUpload /> Push…
            </Button>
            {repository?.forge && (
              <Button {...toggleOf("pull-request")}>
                <GitPullRequestArrow /> Pull request…
              </Button>
            )}
          </span>
        )}
      </div>
      {pushing.form && whole && (
        <Push route={pushing.form} session={session} checkout={checkout} changes={whole} pushing={pushing} />
      )}
      <Notice error={action.error} />
      {!refusedWith(verify.error, "request_cancelled") && <Notice error={verify.error} />}
      <Notice error={error} retry={refetch} />
      {isRunning && (
        <div className="row wrap">
          <Working>
            {verify.isPending ? "Verifying…" : "A turn or verify is running. Undo and push have to wait."}
          </Working>
          <Button onClick={() => action.mutate(() => post("cancel"))}>Cancel</Button>
        </div>
      )}
      {latest && (
        <div className="row wrap">
          <UndoneRemark {...latest} />
          {undone && (
            <Button disabled={isBusy} onClick={() => action.mutate(() => post("undo", { redo: true }))}>
              Redo
            </Button>
          )}
        </div>
      )}
      {!changes && !error && <Working>Comparing…</Working>}
      {whole && <Review {...whole} />}
      {changes?.files.length === 0 && (
        <Empty icon={FileDiff} title={turn ? "This turn changed no file" : "No file has changed"}>
          The checkout began at {checkout.ref} of {checkout.repository}.
        </Empty>
      )}
      {changes?.files[0] && (
        <ChangedFiles
          key={turn}
          id={id}
          scope={{ ...scope, tree: whole?.tree }}
          files={changes.files}
          commenting={isOwn ? commenting : undefined}
        />
      )}
      {changes?.truncated && (
        <small>More files have changed than can be listed. The patch has them all.</small>
      )}
      {changes && changes.hidden > 0 && <small>Not shown: {plural(changes.hidden, "sensitive file")}.</small>}
      {isOwn && changes && <Unsent {...commenting} />}
    </div>
  );
}

/** The undos that no redo has taken back, the latest last. */
function stackOf(undos: Undone[]): Undone[] {
  const stack: Undone[] = [];
  for (const undo of undos) {
    if (undo.redo) stack.pop();
    else stack.push(undo);
  }
  return stack;
}
