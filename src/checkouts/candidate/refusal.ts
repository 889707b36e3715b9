import { LEFT_OUT_BECAUSE } from "../../../client/checkouts.ts";
import { clip } from "../../audit.ts";
import { Refusal } from "../../rpc/errors.ts";
import { MAX_LISTED } from "../changes.ts";
import { shortName } from "../repositories.ts";
import { shown } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Candidate } from "./candidate.ts";

const PATHS_IN_A_MESSAGE = 20;

export interface PushWish {
  branch: string;
  /** The reviewed files. */
  tree?: string;
  /** It may lack the work that is left out. */
  leaveOut?: boolean;
}

/** Why this candidate may not be pushed, if it may not. */
export async function refusalOf(
  { record, records }: WorkTree,
  candidate: Candidate,
  { branch, tree, leaveOut }: PushWish,
): Promise<Refusal | undefined> {
  const { unfinished, joined, leftOut, tip } = candidate;
  const sent = await records.sent();
  const wasPushed = tip !== undefined && sent.some((push) => push.branch === branch);
  // Only these may hold others' commits.
  const ownBranches = [record.branch, shortName(record.ref)];
  if (unfinished) {
    const what =
      unfinished.length > 0
        ? `There are conflicts in ${listOf(unfinished)}`
        : "A rebase or a series of picks is still open";
    return new Refusal("unfinished_merge", `${what}. Have the agent finish or abort that, or undo the turn.`);
  }
  if (joined.type !== "ahead" && !wasPushed && !ownBranches.includes(branch)) {
    const message = `The branch ${branch} holds other work, and a push is never forced. Name another branch, or have the agent merge origin/${branch}.`;
    return new Refusal("push_rejected", message);
  }
  if (joined.type === "rewritten") {
    const message = `Someone has rewritten ${branch}, and a push is never forced. Have the agent run "git pull --rebase origin ${branch}", or name another branch.`;
    return new Refusal("push_rejected", message);
  }
  if (joined.type === "conflict") {
    const message =
      `What others have added to ${branch} conflicts with this work in ${listOf(joined.paths.map(shown))}, and a push is never forced. ` +
      `Have the agent fetch and merge origin/${branch}, or name another branch.`;
    return new Refusal("push_rejected", message);
  }
  if (tree !== undefined && tree !== candidate.tree) {
    const message = `The files for ${branch} are no longer those that were reviewed. Read the changes again, and push with their tree.`;
    return new Refusal("changes_moved", message);
  }
  if (leftOut.length > 0 && !leaveOut) {
    const reasons = listOf(
      leftOut.map(({ path, reason }) => `${path} ${LEFT_OUT_BECAUSE[reason]}`),
      "; ",
    );
    const message = `A push would lack some of the work: ${reasons}. Mend that, or push the rest with leaveOut (--leave-out).`;
    return new Refusal("work_left_out", message, { leftOut: leftOut.slice(0, MAX_LISTED) });
  }
  // An earlier push may have to be taken back, or its answer was lost.
  if (candidate.tree === candidate.baseTree && !wasPushed)
    return new Refusal("nothing_to_push", "No file has changed, so there is nothing to push.");
  return undefined;
}

function listOf(items: string[], separator = ", "): string {
  const more = items.length - PATHS_IN_A_MESSAGE;
  return [...items.slice(0, PATHS_IN_A_MESSAGE).map(clip), ...(more > 0 ? [`and ${more} more`] : [])].join(
    separator,
  );
}
