import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { folderWith } from "./folder.ts";

// `npm test` sets these for its own package, and they would steer the npm that is under test.
const STEERS_NPM = /^npm_(package|lifecycle|config_(\w+_)?prefix)/;

/** This machine's environment, by which npm finds its registry and its cache. */
export const NPM_ENV = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !STEERS_NPM.test(name))),
  npm_config_prefer_offline: "true",
};

export function run(cwd, command, ...args) {
  return execa(command, args, { cwd, env: NPM_ENV, extendEnv: false });
}

/** What a fresh clone would hold. Packing here would rebuild dist/ under the other tests. */
export async function freshRepository() {
  const repository = folderWith();
  const { stdout } = await run(".", "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard");
  for (const file of stdout.split("\0").filter(existsSync)) cpSync(file, join(repository, file));
  await run(repository, "git", "init");
  await run(repository, "git", "add", ".");
  const author = ["-c", "user.name=ci", "-c", "user.email=ci@example.com", "-c", "commit.gpgsign=false"];
  await run(repository, "git", ...author, "commit", "--message", "Everything");
  return repository;
}
