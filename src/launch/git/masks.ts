import { hash } from "node:crypto";
import { appendFile, writeFile } from "node:fs/promises";
import path from "node:path";
import type { Backend, Files, Mask } from "../../environments/environment.ts";
import { outputOf, withTemp } from "../../environments/run.ts";
import { readSmallFile } from "../../files/small-file.ts";
import { type Entry, formatEntries, literalPattern, quote } from "./config-file.ts";

const MAX_COMPARED_BYTES = 1024 * 1024;

const GIT = "git -c core.fsmonitor=false";

/** `H` or `h` and its entry for a tracked file, `S` if git skips it, `?` if git would add it, else nothing. */
const STATUS = `${GIT} ls-files -v --stage --others --exclude-standard -- "$name" || echo '?'`;

const globalFile = (key: string, name: string) =>
  `cat "$(git config --type=path ${key} || echo ~/.config/git/${name})"`;

const DETAILS = {
  gitFolder: "git rev-parse --absolute-git-dir",
  top: "git rev-parse --show-toplevel",
  ignored: globalFile("core.excludesFile", "ignore"),
  attributes: globalFile("core.attributesFile", "attributes"),
  filter: `${GIT} check-attr filter -- "$name"`,
  /** After `git add -N`, the index holds an empty file that a commit would then record. */
  announced: `${GIT} diff-files --name-only --diff-filter=A -- "$name"`,
  staged: `${GIT} cat-file blob ":$name"`,
};

/** Whatever a replacement holds, git takes it for what the index holds now. */
const FILTER: Entry[] = [
  ["filter.masked.clean", "git cat-file blob :./%f"],
  ["filter.masked.smudge", "cat"],
  ["filter.masked.required", "true"],
];

interface Place {
  workspace: string;
  /** For the files that this writes. */
  folder: string;
  /** The worker's global git config. */
  config: string;
}

/**
 * Git fails on a mask, so each masked file that git would read is treated in one of three ways:
 * - Tracked and unchanged: no mask. `git show` prints it anyway, and a checkout must be able to replace it.
 * - Tracked and changed: a read-only copy of the staged version replaces it.
 * - Untracked: git is told to ignore it.
 */
export async function fitMasksToGit(
  files: string[],
  place: Place,
  inspect: Inspect,
): Promise<{ masks: Mask[]; warning?: string }> {
  const masks = new Map(files.map((file): [string, Mask] => [file, { path: file }]));
  const inTheWay = new Map<string, { mode: string } | undefined>();
  for (const { file, status } of await inspect(files, { status: STATUS })) {
    const [, mode, id] = /^[Hh] 100(644|755) (\w+) 0\t/.exec(String(status)) ?? [];
    if (id && isBlob(file, id)) masks.delete(file);
    else if (mode || String(status).startsWith("?")) inTheWay.set(file, mode ? { mode } : undefined);
  }

  const repositories = new Map<string, { ignored: string[]; attributes: string[] }>();
  const unfit: string[] = [];
  for (const [index, found] of (await inspect([...inTheWay.keys()], DETAILS)).entries()) {
    // With no repository yet, the workspace is where an agent would make one.
    const gitFolder = lineOf(found.gitFolder) || path.join(place.workspace, ".git");
    const pattern = `/${literalPattern(path.relative(lineOf(found.top) || place.workspace, found.file))}`;
    const lines = repositories.get(gitFolder) ?? {
      ignored: [String(found.ignored)],
      attributes: [String(found.attributes)],
    };
    repositories.set(gitFolder, lines);
    lines.ignored.push(pattern);

    const tracked = inTheWay.get(found.file);
    if (!tracked) continue;
    // The repository's own filter, such as one that encrypts, would win over ours.
    if (found.announced.length > 0 || !lineOf(found.filter).endsWith(": unspecified")) {
      unfit.push(found.file);
      continue;
    }
    const replacement = path.join(place.folder, `staged-${index}`);
    await writeFile(replacement, found.staged, { mode: Number.parseInt(tracked.mode, 8) });
    masks.set(found.file, { path: found.file, replacement });
    lines.attributes.push(`${quote(pattern)} filter=masked`);
  }

  for (const [index, [gitFolder, { ignored, attributes }]] of [...repositories].entries()) {
    const file = (name: string) => path.join(place.folder, `masks-${index}.${name}`);
    await writeFile(file("ignore"), `${ignored.join("\n")}\n`);
    await writeFile(file("attributes"), `${attributes.join("\n")}\n`);
    const lists: Entry[] = [
      ["core.excludesfile", file("ignore")],
      ["core.attributesfile", file("attributes")],
    ];
    await writeFile(file("config"), formatEntries([...lists, ...FILTER]));
    const condition = `includeif.gitdir:${literalPattern(gitFolder)}.path`;
    await appendFile(place.config, formatEntries([[condition, file("config")]]));
  }
  return { masks: [...masks.values()], warning: unfit.length > 0 ? cannotRead(unfit) : undefined };
}

/** An agent can write the index, but only one that knows the content can name its hash there. */
function isBlob(file: string, id: string): boolean {
  const content = readSmallFile(file, MAX_COMPARED_BYTES);
  if (!content) return false;
  const blob = Buffer.concat([Buffer.from(`blob ${content.length}\0`), content]);
  return hash(id.length === 40 ? "sha1" : "sha256", blob) === id;
}

const lineOf = (output: Buffer) => String(output).split("\n")[0] ?? "";

function cannotRead(files: string[]): string {
  return (
    `Git tracks ${files.join(", ")} and cannot read past the mask, so "git add -A" will fail. ` +
    "To let agents read such a file, list it in policy.ordinaryPaths."
  );
}

const TIMEOUT = 10_000;
/** Its image may have to be pulled first. */
const CONTAINER_TIMEOUT = 120_000;

/** Runs each shell command in each file's folder, with the file as `$name`, and gives what they printed. */
type Inspect = <Key extends string>(
  files: string[],
  commands: Record<Key, string>,
) => Promise<({ file: string } & Record<Key, Buffer>)[]>;

/** An agent writes a repository's config, which can name programs. So its git runs confined as it is, and read-only. */
export function inspector(
  backend: Backend,
  view: Files,
  env: Record<string, string>,
  image?: string,
): Inspect {
  const passed = Object.entries(env).filter(([name]) => ["PATH", "HOME", "GIT_CONFIG_GLOBAL"].includes(name));
  const variables = { ...Object.fromEntries(passed), GIT_LITERAL_PATHSPECS: "1" };

  return async <Key extends string>(files: string[], commands: Record<Key, string>) => {
    if (files.length === 0) return [];
    const steps = Object.values(commands).map((command) => `(${command}) | base64 -w0; echo`);
    const script = `for file; do cd "\${file%/*}/" || exit; name=./\${file##*/}; ${steps.join("; ")}; done`;
    const stdout = await withTemp((temp) => {
      const spec = {
        files: { ...view, temp, isReadOnly: true },
        cwd: "/",
        variables,
        image,
        keepsDaemons: true,
      };
      return outputOf(
        { backend, spec, command: ["/bin/sh", "-c", script, "sh", ...files] },
        backend.runsImages ? CONTAINER_TIMEOUT : TIMEOUT,
      );
    }, backend);
    const outputs = stdout.split("\n");
    const next = (key: string) => [key, Buffer.from(outputs.shift() ?? "", "base64")];
    return files.map((file) => ({
      file,
      ...(Object.fromEntries(Object.keys(commands).map(next)) as Record<Key, Buffer>),
    }));
  };
}
