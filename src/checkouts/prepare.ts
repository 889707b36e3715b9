import { mkdir, realpath } from "node:fs/promises";
import type { Repository } from "../config/repository-schema.ts";
import { isRefusal, messageOf, Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import type { User } from "../users/user.ts";
import { recordSetup } from "./candidate/setup.ts";
import { type ActingAs, runSetup } from "./commands.ts";
import type { CheckoutContext } from "./context.ts";
import { cloneInto } from "./folder.ts";
import { ownIgnoreRules } from "./own-settings.ts";
import { mirrorName } from "./places.ts";
import { messageIn } from "./programs.ts";
import { type OnProgress, startStep } from "./progress.ts";
import type { Start } from "./remote/mirror.ts";
import { defaultBranch } from "./repositories.ts";
import { WorkTree } from "./work-tree.ts";

/** Whom a checkout is prepared for. */
export interface Preparing extends ActingAs {
  signal: AbortSignal;
  onProgress: OnProgress;
}

/** Fills a new checkout's folder: the clone, and then the repository's `setup`. */
export async function prepare(
  context: CheckoutContext,
  preparing: Preparing,
  repository: Repository,
  record: CheckoutRecord,
): Promise<void> {
  const { user, signal, onProgress } = preparing;
  const workTree = new WorkTree(context, record, { name: "The clone", signal });
  const ignored = await ownIgnoreRules(context, user);
  await cloneInto(workTree, { url: repository.url, ignored }, startStep(onProgress, "clone"));
  if (repository.setup) await setUp(context, workTree, repository.setup, preparing);
}

export async function newRecord(
  user: User,
  repository: Repository,
  start: Start,
  sessionId: string,
): Promise<CheckoutRecord> {
  await mkdir(user.workspace, { recursive: true });
  return {
    ...start,
    sessionId,
    owner: user.name,
    workspace: await realpath(user.workspace),
    mirror: mirrorName(repository),
    repository: repository.name,
    branch: defaultBranch(repository, sessionId, start.isFromFork),
  };
}

export async function setUp(
  context: CheckoutContext,
  workTree: WorkTree,
  command: string,
  preparing: Preparing,
): Promise<void> {
  const { exitCode, output } = await runSetup(context, workTree, preparing, command);
  if (exitCode !== 0) {
    const { repository, isFromFork } = workTree.record;
    const hint = isFromFork ? " It had no setupEnv, since this code is from a fork or on no branch." : "";
    const message =
      `The setup of "${repository}" ended with status ${exitCode}.${hint} Mend the ref, or have the ` +
      `operator mend repositories.${repository}.setup.\n${messageIn(output)}`;
    throw new Refusal("setup_failed", message.trim(), { exitCode, output });
  }
  await workTree.records.save("after setup", await recordSetup(workTree));
}

/** A setup's output follows the first line of its error. It may hold a secret that the config put in the command. */
export function reasonToLog(error: unknown): string {
  const message = messageOf(error);
  return isRefusal(error, "setup_failed") ? (message.split("\n")[0] ?? "") : message;
}
