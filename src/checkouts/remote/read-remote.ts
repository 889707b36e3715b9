import path from "node:path";
import { fileURLToPath } from "node:url";
import { isOnThisMachine, type Repository } from "../../config/repository-schema.ts";
import type { Config } from "../../config/schema.ts";
import { type Finished, withTemp } from "../../environments/run.ts";
import { workspaceOnTheWay } from "../../launch/private-paths.ts";
import { joinWords } from "../../policy/commands.ts";
import type { Refusal } from "../../rpc/errors.ts";
import type { RemoteContext } from "../context.ts";
import { failure, type Job } from "../programs.ts";
import { gitProgram, remoteGit } from "./remote-git.ts";

/** Where a repository is, if an agent can write it. */
export function placeInWorkspace(config: Config, { url }: Repository) {
  const folder = url.startsWith("file://") ? fileURLToPath(url) : url;
  const workspace = path.isAbsolute(folder) ? workspaceOnTheWay(config, folder) : undefined;
  return workspace === undefined ? undefined : { folder, workspace };
}

/**
 * Runs a git command whose `args` name the remote after a `--`. An agent can make a repository in a workspace
 * lead to any other on this machine, so the program that serves such a one sees only that workspace.
 */
export async function readRemote(
  context: RemoteContext,
  repository: Repository,
  args: string[],
  job: Job,
): Promise<Finished> {
  const place = placeInWorkspace(context.config, repository);
  const runWith = (options: string[]) =>
    remoteGit(
      context,
      repository,
      args.flatMap((arg) => (arg === "--" ? [...options, arg] : arg)),
      job,
    );
  if (!place) return runWith(trusting(repository, "upload-pack"));
  return withTemp(async (temp) => {
    const { backend, spec, command } = context.launcher.confineScript({
      script: `git config --global safe.directory '*'; exec git upload-pack "$1"`,
      args: [],
      env: {},
      tool: gitProgram(),
      temp,
      write: [place.workspace],
      read: [place.folder],
    });
    const words = [
      ...Object.entries(spec.variables).map((pair) => pair.join("=")),
      ...backend.commandLine(spec, command),
    ];
    // Git adds the path, and gives the line to a shell.
    return runWith([`--upload-pack=env -i "GIT_PROTOCOL=$GIT_PROTOCOL" ${joinWords(words)}`]);
  });
}

/** The remote's branches and tags, as `git show-ref` would list them. Throws if it cannot be read. */
export async function listRemote(
  context: RemoteContext,
  repository: Repository,
  job: Job,
): Promise<{ defaultBranch?: string; refs: string[] }> {
  const args = ["ls-remote", "--symref", "--", repository.url, "HEAD", "refs/heads/*", "refs/tags/*"];
  const { exitCode, stdout, stderr } = await readRemote(context, repository, args, job);
  if (exitCode !== 0) throw unreachable(repository, job, stderr);
  const listing = String(stdout);
  return {
    defaultBranch: /^ref: refs\/heads\/(\S+)\tHEAD$/m.exec(listing)?.[1],
    refs: listing.replaceAll("\t", " ").match(/^\w+ refs\/(heads|tags)\/.+$/gm) ?? [],
  };
}

/** A local repository may have another owner. Git passes none of its settings to the program that serves one. */
export function trusting({ url }: Repository, server: "upload-pack" | "receive-pack"): string[] {
  return isOnThisMachine(url) ? [`--${server}=git -c 'safe.directory=*' ${server}`] : [];
}

export function unreachable({ name }: Repository, job: Job, stderr: string): Refusal {
  return failure(job.name, stderr, `Try again, or have the operator check repositories.${name}.`);
}
