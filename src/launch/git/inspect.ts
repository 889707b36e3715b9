import type { Backend, Files } from "../../environments/environment.ts";
import { withTemp } from "../../environments/host.ts";
import { outputOf } from "../../environments/run.ts";

const TIMEOUT = 10_000;

/** Runs each shell command in each file's folder, with the file as `$name`, and gives what they printed. */
export type Inspect = <Key extends string>(
  files: string[],
  commands: Record<Key, string>,
) => Promise<({ file: string } & Record<Key, Buffer>)[]>;

/** An agent writes a repository's config, which can name programs. So its git runs confined, and read-only. */
export function inspector(backend: Backend, view: Files, env: Record<string, string>): Inspect {
  const passed = Object.entries(env).filter(([name]) => ["PATH", "HOME", "GIT_CONFIG_GLOBAL"].includes(name));
  const variables = { ...Object.fromEntries(passed), GIT_LITERAL_PATHSPECS: "1" };

  return async <Key extends string>(files: string[], commands: Record<Key, string>) => {
    if (files.length === 0) return [];
    const steps = Object.values(commands).map((command) => `(${command}) | base64 -w0; echo`);
    const script = `for file; do cd "\${file%/*}/" || exit; name=./\${file##*/}; ${steps.join("; ")}; done`;
    const stdout = await withTemp((temp) => {
      const spec = { files: { ...view, temp, isReadOnly: true }, cwd: "/", variables, keepsDaemons: true };
      return outputOf({ backend, spec, command: ["/bin/sh", "-c", script, "sh", ...files] }, TIMEOUT);
    });
    const outputs = stdout.split("\n");
    const next = (key: string) => [key, Buffer.from(outputs.shift() ?? "", "base64")];
    return files.map((file) => ({
      file,
      ...(Object.fromEntries(Object.keys(commands).map(next)) as Record<Key, Buffer>),
    }));
  };
}
