import { useMutation } from "@tanstack/react-query";
import { Download, FileDiff, GitPullRequestArrow, RefreshCw, Undo2 } from "lucide-react";
import type { Checkout } from "../../client/checkouts.ts";
import type { Session } from "../../client/sessions.ts";
import { requestPatch, SLOW_MS, useChanges } from "../api/checkouts.ts";
import { refresh } from "../api/queries.ts";
import { request, sessionPath } from "../api/request.ts";
import { Button, IconButton } from "../parts/button.tsx";
import { Choice } from "../parts/choice.tsx";
import { download } from "../parts/download.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { plural } from "../parts/plural.ts";
import { Working } from "../parts/working.tsx";
import { useParameters } from "../shell/route.ts";
import { ChangedFiles } from "./changed-files.tsx";
import { LineCounts } from "./line-counts.tsx";
import { Push, type Pushing } from "./push.tsx";
import { type Undone, UndoneRemark } from "./remarks.tsx";

interface Props {
  session: Session;
  checkout: Checkout;
  /** An admin may read another user's changes, and no more. */
  isOwn: boolean;
  /** The latest undo, unless a turn has begun since. */
  undone?: Undone;
  pushing: Pushing;
}

export function Changes({ session, checkout, isOwn, undone, pushing }: Props) {
  const { id, turns, state } = session;
  const [parameters, set] = useParameters();
  const numbers = Array.from({ length: turns }, (_, index) => turns - index);
  const turn = numbers.find((number) => String(number) === parameters.turn);
  const { data: changes, error, refetch } = useChanges(id, { turn });
  const action = useMutation({ mutationFn: (work: () => Promise<unknown>) => work() });

  const post = (json: object) =>
    request(`${sessionPath(id)}/undo`, { method: "POST", json, timeout: SLOW_MS }).then(() =>
      refresh("files"),
    );
  const savePatch = async () =>
    download(
      `${id.slice(0, 8)}${turn ? `-turn-${turn}` : ""}.patch`,
      await (await requestPatch(id, { turn })).blob(),
    );
  const isBusy = state === "running" || action.isPending;
  const first = turn ?? turns;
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
        <IconButton icon={RefreshCw} label="Refresh" onClick={() => refresh("files")} />
        <IconButton
          icon={Download}
          label="Download the patch"
          disabled={!changes?.files.length}
          onClick={() => action.mutate(savePatch)}
        />
        <span className="row actions">
          {isOwn && turns > 0 && (
            <Button disabled={isBusy} onClick={() => action.mutate(() => post({ turn: first }))}>
              <Undo2 /> Undo {first === turns ? `turn ${turns}` : `turns ${first}–${turns}`}
            </Button>
          )}
          {isOwn && (
            <Button aria-expanded={pushing.isOpen} onClick={pushing.toggle}>
              <GitPullRequestArrow /> Push…
            </Button>
          )}
        </span>
      </div>
      {pushing.isOpen && <Push session={session} checkout={checkout} pushing={pushing} />}
      <Notice error={action.error} />
      <Notice error={error} retry={refetch} />
      {state === "running" && <Working>A turn is running. Undo and push have to wait for its end.</Working>}
      {undone && (
        <div className="row wrap">
          <UndoneRemark {...undone} />
          {undone.redo && <small>If that overwrote edits of yours:</small>}
          <Button disabled={isBusy} onClick={() => action.mutate(() => post({ redo: true }))}>
            {undone.redo ? "Bring them back" : "Redo"}
          </Button>
        </div>
      )}
      {!changes && !error && <Working>Comparing…</Working>}
      {changes?.files.length === 0 && (
        <Empty icon={FileDiff} title={turn ? "This turn changed no file" : "No file has changed"}>
          The checkout began at {checkout.ref} of {checkout.repository}.
        </Empty>
      )}
      {changes?.files[0] && <ChangedFiles key={turn} id={id} turn={turn} files={changes.files} />}
      {changes?.truncated && (
        <small>More files have changed than can be listed. The patch has them all.</small>
      )}
      {changes && changes.hidden > 0 && (
        <small>Left out of the diff and of a push: {plural(changes.hidden, "sensitive file")}.</small>
      )}
    </div>
  );
}
