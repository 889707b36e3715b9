import { existsSync, mkdirSync, mkdtempSync, realpathSync, renameSync, rmSync } from "node:fs";
import path from "node:path";
import type { Config } from "../config/schema.ts";
import { onHost, run } from "../environments/run.ts";
import { messageOf } from "../rpc/errors.ts";
import { backUp, checkoutsIn, startBackup } from "../store/backup.ts";
import { DATABASE_FILE } from "../store/sqlite/database.ts";
import { taskHome } from "../users/folder-name.ts";
import { checkoutFolder, checkpointsFolder } from "./places.ts";

const MAX_TRIES = 3;
const IN_DATA_DIR = ["checkpoints", "mirrors", "homes"];
/** Git has packed these objects meanwhile, perhaps into a file that tar had already looked for. */
const MISSED_OBJECTS = /\/objects\/(?!.*tmp).*: (File removed|Cannot (stat|open): No such)/;

/**
 * Writes a tar archive of all that a restore needs, each file under its own absolute path. The database comes first,
 * so every checkpoint that it names is among the files. A gateway may be serving meanwhile.
 */
export async function backUpAll(
  { dataDir, database }: Pick<Config, "dataDir" | "database">,
  file: string,
): Promise<void> {
  if (!existsSync(dataDir))
    throw new Error(`There is no ${dataDir}. Give the config that the gateway runs with.`);
  const data = realpathSync(dataDir);
  const partial = path.resolve(startBackup(file));
  const temp = mkdtempSync(`${partial}-`);
  try {
    const copy = path.join(temp, data, DATABASE_FILE);
    // The archive's entry for `dataDir` comes from this folder, and must keep other accounts out.
    mkdirSync(path.dirname(copy), { recursive: true, mode: 0o700 });
    if (!database) backUp(dataDir, copy);
    const known = await checkoutsIn(database ? { url: database } : { file: copy });
    const checkouts = known.flatMap(({ record, hasSession }) => (hasSession ? record : []));
    // Such as the warm ones, which a restored gateway would only remove.
    const unowned = known.flatMap(({ record, hasSession }) => (hasSession ? [] : record));
    const leftOut = [
      `${data}/mirrors/.drafts`,
      ...unowned.map((record) => checkpointsFolder({ dataDir: data }, record)),
      ...unowned.map(({ owner, sessionId }) => taskHome(data, owner, sessionId)),
    ];
    const folders = [...IN_DATA_DIR.map((name) => path.join(data, name)), ...checkouts.map(checkoutFolder)];
    const ignoreFiles = checkouts.map((record) => path.join(checkoutFolder(record), "../.gitignore"));
    const input = [...new Set([...folders, ...ignoreFiles])]
      .filter(existsSync)
      .map((name) => `.${name}\0`)
      .join("");
    const first = [...leftOut.flatMap((name) => ["--exclude", `.${name}`]), "-C", temp, `.${data}`];
    await archive(["-c", "-f", partial, ...first, "-C", "/", "--null", "-T", "-"], input);
    renameSync(partial, file);
  } finally {
    rmSync(temp, { recursive: true, force: true });
    rmSync(partial, { force: true });
  }
}

async function archive(args: string[], input: string): Promise<void> {
  const tar = onHost(["tar", ...args], {
    variables: { PATH: process.env.PATH ?? "/usr/bin:/bin", LC_ALL: "C" },
  });
  for (let tries = 1; tries <= MAX_TRIES; tries++) {
    let hasMissed = false;
    const onStderr = (tail: string) => {
      hasMissed ||= MISSED_OBJECTS.test(tail);
    };
    const { exitCode, stderr } = await run(tar, { input, onStderr }).catch((error: unknown) => {
      throw new Error(`tar could not be run (${messageOf(error)}). Install it.`);
    });
    if (hasMissed) continue;
    // It ends with 1 if a file changed as it was read, as those of a running turn do.
    if (exitCode <= 1) return;
    throw new Error(`tar failed, so no backup was written:\n${stderr.slice(-4000).trim()}`);
  }
  throw new Error("Git kept repacking while tar read, so no backup was written. Try again.");
}
