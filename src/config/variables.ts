import { statSync } from "node:fs";
import { messageOf } from "../rpc/errors.ts";
import { isObject } from "../rpc/message.ts";
import type { KeyPath, Problem } from "./error.ts";
import { absolute } from "./resolve.ts";
import { mapValues, readText } from "./source.ts";

// `$${`, a whole reference, or a `${` that starts neither. `${file:-x}` is a variable's fallback.
const REFERENCE = /\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\}|file:([^{}]+)\})?/g;
/** The shell's own, or those that each command is given afresh. */
const OF_THE_SHELL =
  /^(PWD|OLDPWD|HOME|PATH|TMPDIR|USER|SHELL|SHLVL|IFS|RANDOM|LINENO|SECONDS|PPID|E?UID|PIPESTATUS|BASH\w*)$/;
const MAX_FILE_BYTES = 2 ** 20;

/** Where a relative `${file:PATH}` starts, and what has been read. */
export interface Files {
  folder: string;
  read: Set<string>;
  /** By repository, what variables and files have put into its `env`. */
  secrets?: Map<string, string[]>;
}

/**
 * Fills in `${NAME}`, `${NAME:-fallback}` and `${file:PATH}`. It works on parsed values, so that what a variable or
 * a file holds is never read as YAML.
 */
export function substitute(
  value: unknown,
  env: NodeJS.ProcessEnv,
  problems: Problem[],
  path: KeyPath,
  files?: Files,
): unknown {
  const inner = (item: unknown, step: PropertyKey) => substitute(item, env, problems, [...path, step], files);
  if (Array.isArray(value)) return value.map(inner);
  if (isObject(value)) return mapValues(value, inner);
  if (typeof value !== "string") return value;

  return value.replace(REFERENCE, (reference, name?: string, fallback?: string, file?: string) => {
    if (reference === "$${") return "${";
    try {
      if (file && files) return noted(fileText(file, files), path, files);
      if (name && isSearchPath(path) && OF_THE_SHELL.test(name))
        throw new Error(
          `The gateway would fill in \${${name}} from its own environment. For the task's own, write $PATH or $HOME.`,
        );
      if (name && isCommand(path) && (OF_THE_SHELL.test(name) || assigns(value, name)))
        throw new Error(
          `The gateway would fill in \${${name}} from its own environment. To leave it to the shell, write $\${${name}} or $${name}.`,
        );
      // A fallback stands in the file, so it is no secret.
      if (name && env[name]) return noted(variable(env, name, fallback, false), path, files);
      if (name) return variable(env, name, fallback, isCommand(path));
      throw new Error(
        `Write \${NAME}, \${NAME:-fallback} or \${file:PATH}, or $\${ for those two characters themselves.`,
      );
    } catch (error) {
      problems.push({ path, message: messageOf(error) });
      return reference;
    }
  });
}

function isCommand([section, , key]: KeyPath): boolean {
  return section === "repositories" && (key === "setup" || key === "start" || key === "verify");
}

function isSearchPath([section, , key, name]: KeyPath): boolean {
  return section === "repositories" && key === "env" && name === "PATH";
}

function noted(value: string, [section, repository, key]: KeyPath, files?: Files): string {
  if (files && section === "repositories" && key === "env") {
    files.secrets ??= new Map();
    files.secrets.set(String(repository), [...(files.secrets.get(String(repository)) ?? []), value]);
  }
  return value;
}

/** `NAME=${NAME}` does not count: it hands one of the gateway's variables to the script. */
function assigns(script: string, name: string): boolean {
  const assignment = String.raw`(?<![\w-])${name}=(?!["']?\$\{${name}[}:])`;
  return new RegExp(String.raw`${assignment}|\b(for|read)[ \t][-\w \t]*?(?<![\w-])${name}\b`).test(script);
}

function variable(
  env: NodeJS.ProcessEnv,
  name: string,
  fallback: string | undefined,
  inCommand: boolean,
): string {
  const found = fallback === undefined ? env[name] : env[name] || fallback;
  if (typeof found === "string") return found;
  throw new Error(
    `The variable ${name} is not set. Set it, or write \${${name}:-fallback}. ` +
      (inCommand ? `If it is the script's own, write $\${${name}}. ` : "") +
      `A gateway that is running sees no new variable, but it does read \${file:PATH}.`,
  );
}

/** Without the white space around it, since an editor or `echo` ends a secret with a newline. */
function fileText(name: string, { folder, read }: Files): string {
  const file = absolute(name.trim(), folder);
  const stats = statSync(file, { throwIfNoEntry: false });
  // Reading a pipe would stop the whole gateway.
  if (stats && !stats.isDirectory() && (!stats.isFile() || stats.size > MAX_FILE_BYTES))
    throw new Error(`${file}: Name an ordinary file of up to 1 MB.`);
  read.add(file);
  return readText(file).replace(/\r\n?/g, "\n").trim();
}
