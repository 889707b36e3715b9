import { hash, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import path from "node:path";
import { attempt } from "../async/slices.ts";
import { ignore } from "../async/waiting.ts";
import { makeTemp } from "../environments/host.ts";
import type { Plumbing } from "../environments/run.ts";
import { sensitiveMatcher } from "../policy/sensitive.ts";
import { messageOf, type Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import { taskHome } from "../users/folder-name.ts";
import type { CheckoutContext } from "./context.ts";
import { checkoutFolder, checkpointsFolder, mirrorFolder, mirrorName } from "./places.ts";
import { failure, inTurn, type Job, runProgram } from "./programs.ts";
import { Records } from "./records.ts";
import { gitProgram } from "./remote/remote-git.ts";
import { shown } from "./trees.ts";

const SETTINGS = [
  // Larger files are streamed, and count as binary.
  "core.bigFileThreshold=32m",
  "gc.auto=0",
  // These overrule the checkout's own settings and caches, for `git_of`.
  "core.fsmonitor=false",
  "core.hooksPath=/dev/null",
  "core.commitGraph=false",
  "core.quotePath=true",
];

/** The functions that every script may call. */
const PRELUDE = `
  fail() { echo "$*" >&2; exit 1; }
  enter() {
    [ -d "$GIT_WORK_TREE" ] || fail "The checkout's folder $GIT_WORK_TREE is missing. Restore it, or undo the turn that removed it."
    cd -P "$GIT_WORK_TREE"
    [ "$PWD" = "$GIT_WORK_TREE" ] || fail "$GIT_WORK_TREE has been replaced by a link. Remove it."
  }
  # From here on, git converts no line ending or encoding.
  exact_bytes() { echo '* -text -ident -filter -working-tree-encoding' > "$GIT_DIR/info/attributes"; }
  # Runs git on the agent's repository in the folder $1, under that one's settings. Use it only for commands that
  # read refs, settings or the index, since others start the filters and hooks that the settings name.
  git_of() (
    cd "./$1" && shift && unset GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES &&
    GIT_DIR=.git GIT_WORK_TREE=. exec git "$@"
  )
  # Copies the index in the git folder $1, with its time, by which git tells what may have changed.
  copy_index() {
    [ ! -f "$1/index" ] || cp -p "$1/index" "$GIT_INDEX_FILE"
    for part in "$1"/sharedindex.*; do [ ! -e "$part" ] || cp "$part" "$GIT_DIR"; done
  }
  # Makes the index that of the latest checkpoint, which knows what each file held.
  copy_last_checkpoint() { [ ! -e "$CHECKPOINTS/files.index" ] || cp -p "$CHECKPOINTS/files.index" "$GIT_INDEX_FILE"; }
  # Passes on the ids of the objects that the given git command lacks.
  missing_from() { "$@" cat-file --batch-check | sed -n 's/ missing$//p'; }
  # Ends one list of the output. See listsIn.
  end_list() { printf '\\0'; }`;

export interface Script extends Plumbing {
  args?: string[];
  env?: Record<string, string>;
  /** It may take long, so it waits for its turn apart from the user's checkpoints. */
  isSlow?: boolean;
  /** Folders in `dataDir` that it reads, besides the mirror. */
  read?: string[];
  /** Those that it writes, besides the checkpoints. */
  write?: string[];
}

/**
 * One job on a checkout's files, and the only way in which the gateway runs git on them. Each script is confined, and
 * gets a new git folder, so that none of the agent's settings applies and no lock outlives a crash. The refs in
 * that folder are the mirror's, and its objects are the checkpoints' and the mirror's.
 */
export class WorkTree {
  readonly folder: string;
  readonly checkpoints: string;
  /** It exists only if the repository has a `setup`. */
  readonly home: string;
  readonly records: Records;

  constructor(
    private readonly context: CheckoutContext,
    readonly record: CheckoutRecord,
    readonly job: Pick<Job, "name" | "signal" | "user">,
  ) {
    this.folder = checkoutFolder(record);
    this.checkpoints = checkpointsFolder(context.config, record);
    this.home = taskHome(context.config.dataDir, record.owner, record.sessionId);
    this.records = new Records(context.store.checkouts, record.sessionId);
  }

  /** As the config has it now. Undefined if it has been removed there. */
  get url(): string | undefined {
    const { repositories } = this.context.config;
    return repositories[this.record.repository]?.url;
  }

  /** That of the repository's present URL, and then the one that the checkout came from, as far as they exist. */
  get mirrors(): string[] {
    const { url } = this;
    const { repository: name, mirror } = this.record;
    const names = new Set([url === undefined ? mirror : mirrorName({ name, url }), mirror]);
    return [...names].map((each) => mirrorFolder(this.context.config, each)).filter(existsSync);
  }

  get hash(): "sha1" | "sha256" {
    return this.record.tree.length === 40 ? "sha1" : "sha256";
  }

  get emptyTree(): string {
    return hash(this.hash, "tree 0\0");
  }

  /** Gives a test of the names that git lists, by the policy as it is now. */
  sensitiveMatcher(): (file: string) => boolean {
    const matches = sensitiveMatcher(this.context.config.policy);
    return (file) => matches(this.folder, path.join(this.folder, shown(file)));
  }

  /** Runs a shell script, which stops at its first error. Gives what it printed. */
  run(script: string, options: Script = {}): Promise<Buffer> {
    const { quickPrograms, slowPrograms } = this.context.shares.of(this.job.user ?? this.record.owner);
    const queue = options.isSlow ? slowPrograms : quickPrograms;
    return inTurn(queue, this.job.signal, async () => {
      const temp = await makeTemp().catch((error: unknown) => Promise.reject(this.failure(messageOf(error))));
      // No agent can write there, so no program need be started to remove it.
      return this.runIn(temp, script, options).finally(
        () => void rm(temp, { recursive: true, force: true }).catch(ignore),
      );
    });
  }

  /** For a script that prints one line. */
  async line(script: string, options?: Script): Promise<string> {
    return String(await this.run(script, options)).trim();
  }

  /** The error that ends this job. */
  failure(cause: string, fix?: string): Refusal {
    return failure(this.job.name, cause, fix);
  }

  private async runIn(temp: string, script: string, options: Script): Promise<Buffer> {
    const { context, record, checkpoints, mirrors, job } = this;
    const gitFolder = path.join(temp, "git");
    // A removal must work on a full disk. Any other script says what it lacks.
    attempt(() => mkdirSync(path.join(checkpoints, "objects/pack"), { recursive: true }));
    try {
      this.makeGitFolder(gitFolder, mirrors[0]);
    } catch (error) {
      throw this.failure(messageOf(error));
    }
    const program = context.launcher.confineScript({
      script: `${PRELUDE}\n${script}`,
      args: options.args ?? [],
      env: { ...this.environment(gitFolder, mirrors), ...options.env },
      tool: gitProgram(),
      temp,
      // Not the checkout's own folder, which an agent could swap for a link to anything.
      write: [record.workspace, checkpoints, ...(options.write ?? [])],
      read: [...mirrors, ...(options.read ?? [])],
    });
    const { exitCode, stdout, stderr } = await runProgram(context, program, { ...options, ...job });
    if (exitCode !== 0) throw this.failure(stderr);
    return stdout;
  }

  // Synchronous, because each trip through the thread pool takes longer than all of this.
  private makeGitFolder(folder: string, mirror: string | undefined): void {
    mkdirSync(path.join(folder, "info"), { recursive: true });
    writeFileSync(path.join(folder, "HEAD"), "ref: refs/none\n");
    const format = `[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = ${this.hash}\n`;
    writeFileSync(path.join(folder, "config"), format);
    if (mirror === undefined) mkdirSync(path.join(folder, "refs"));
    else
      for (const name of ["refs", "packed-refs", "logs", "shallow"])
        symlinkSync(path.join(mirror, name), path.join(folder, name));
  }

  private environment(gitFolder: string, mirrors: string[]): Record<string, string> {
    return {
      GIT_DIR: gitFolder,
      GIT_WORK_TREE: this.folder,
      GIT_INDEX_FILE: path.join(gitFolder, "index"),
      GIT_OBJECT_DIRECTORY: path.join(this.checkpoints, "objects"),
      GIT_ALTERNATE_OBJECT_DIRECTORIES: objectsOf(mirrors),
      GIT_CONFIG_NOSYSTEM: "1",
      GIT_CONFIG_PARAMETERS: SETTINGS.map((setting) => `'${setting}'`).join(" "),
      GIT_LITERAL_PATHSPECS: "1",
      GIT_NO_REPLACE_OBJECTS: "1",
      GIT_DEFAULT_REF_FORMAT: "files",
      // Else a missing object could start a fetch, by a program that the checkout's settings name.
      GIT_ALLOW_PROTOCOL: "none",
      CHECKPOINTS: this.checkpoints,
      // For a file that is renamed into place. What a crash leaves under such a name is swept.
      DRAFT: path.join(this.checkpoints, `tmp_${randomUUID()}`),
    };
  }
}

/** Git folders' objects, as GIT_ALTERNATE_OBJECT_DIRECTORIES takes them. */
export function objectsOf(gitFolders: string[]): string {
  return gitFolders.map((folder) => JSON.stringify(path.join(folder, "objects"))).join(path.delimiter);
}
