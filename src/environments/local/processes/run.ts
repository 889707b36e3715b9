import { finish } from "./finish.ts";
import { helper } from "./helper.ts";
import type { Program } from "./messages.ts";

type Options = Partial<Pick<Program, "cwd" | "env">> & { timeout?: number };

/** Runs a program that needs no input, and gives what it printed. Throws, with the first line of stderr, if it fails. */
export async function run([command = "", ...args]: string[], options: Options = {}): Promise<string> {
  const { cwd = "/", env = {}, timeout } = options;
  const signal = timeout === undefined ? new AbortController().signal : AbortSignal.timeout(timeout);
  const child = await helper.spawn({ command, args, cwd, env });
  const { exitCode, stdout, stderr } = await finish(child, {}, signal);
  if (exitCode !== 0) throw new Error(stderr.split("\n")[0] || `${command} ended with ${exitCode}`);
  return stdout.toString();
}
