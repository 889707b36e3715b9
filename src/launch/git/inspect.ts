import { run } from "../../environments/local/processes/run.ts";
import type { Prefix } from "../../environments/local/sandbox.ts";
import { withTemp } from "../../environments/local/temp.ts";
import type { Area, View } from "../../environments/local/view.ts";

const TIMEOUT = 10_000;

/** Runs each shell command in each file's folder, with the file as `$name`, and gives what they printed. */
export type Inspect = <Key extends string>(
  files: string[],
  commands: Record<Key, string>,
) => Promise<({ file: string } & Record<Key, Buffer>)[]>;

/** An agent writes a repository's config, which can name programs. So its git runs confined, and read-only. */
export function inspector(prefix: Prefix, view: View, env: Record<string, string>): Inspect {
  const areas = view.areas.map(
    (area): Area => (area.access === "write" ? { ...area, access: "read" } : area),
  );
  const passed = Object.entries(env).filter(([name]) => ["PATH", "HOME", "GIT_CONFIG_GLOBAL"].includes(name));
  const gitEnv = { ...Object.fromEntries(passed), GIT_LITERAL_PATHSPECS: "1" };

  return async <Key extends string>(files: string[], commands: Record<Key, string>) => {
    if (files.length === 0) return [];
    const steps = Object.values(commands).map((command) => `(${command}) | base64 -w0; echo`);
    const script = `for file; do cd "\${file%/*}/" || exit; name=./\${file##*/}; ${steps.join("; ")}; done`;
    const stdout = await withTemp((temp) => {
      const command = [...prefix({ ...view, areas }, "/", temp), "/bin/sh", "-c", script, "sh", ...files];
      return run(command, { env: gitEnv, timeout: TIMEOUT });
    });
    const outputs = stdout.split("\n");
    const next = (key: string) => [key, Buffer.from(outputs.shift() ?? "", "base64")];
    return files.map((file) => ({
      file,
      ...(Object.fromEntries(Object.keys(commands).map(next)) as Record<Key, Buffer>),
    }));
  };
}
