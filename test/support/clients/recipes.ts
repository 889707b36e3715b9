import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import { CLI, scratch } from "../gateway.ts";
import { systemProgram } from "../system-programs.ts";

export const canRunRecipes = systemProgram("jq") !== undefined && systemProgram("curl") !== undefined;

const section = readFileSync(new URL("../../../docs/runs.md", import.meta.url), "utf8").split(
  "\n## In CI\n",
)[1];
const [overHttp, withCommand] = [...section.matchAll(/```sh\n(.*?)```/gs)].map(([, script]) => script);
const RECIPES = { overHttp, withCommand };

/** Runs a CI recipe of docs/runs.md as it is written, in a new folder. A failure does not reject. */
export async function runRecipe(name, { url, token, task, jobId }) {
  const folder = scratch();
  const bin = join(folder, "bin");
  mkdirSync(bin);
  writeFileSync(join(bin, "acp-gateway"), `#!/bin/sh\nexec "${process.execPath}" "${CLI}" "$@"\n`, {
    mode: 0o755,
  });
  writeFileSync(join(folder, "task.md"), task);
  const PATH = [bin, process.env.PATH].join(delimiter);
  const env = { PATH, HOME: folder, ACP_GATEWAY_URL: url, ACP_GATEWAY_TOKEN: token, JOB_ID: jobId };
  const options = { cwd: folder, env, extendEnv: false, reject: false };
  const { exitCode, stdout, stderr } = await execa("sh", ["-c", RECIPES[name]], options);
  return { exitCode, stdout, stderr, read: (file) => readFileSync(join(folder, file), "utf8") };
}
