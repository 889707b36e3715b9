import path from "node:path";
import { locate } from "../../files/real-path.ts";
import type { Trust } from "../../files/trust.ts";
import type { Command } from "../environment.ts";
import { GUEST_FILES } from "../guest/files.ts";
import { isCode, packageOf, prefixOf, shebangOf } from "../local/installation.ts";

/** In a container, the gateway's own files lie below this where their usual place would hide the image's. */
export const OWN_FOLDER = "/.acp-gateway";

/** The image has its own of these, which nothing may hide. */
const SYSTEM_FOLDER = /^(\/usr(\/local)?)?(\/(s?bin|lib\w*(\/node_modules)?|share|include|src|etc))?$|^\/$/;
const CERTIFICATES = /^\/etc\/(ssl|pki)\//;
/** These need the rest of their distribution, so the image's own are used. */
const OF_THE_DISTRIBUTION = /^(\/usr)?\/s?bin\/|^\/etc\/ssl\/certs$/;
const GLOBAL_PACKAGE = /^.*?\/lib\/node_modules\/(@[^/]+\/)?[^/]+/;

/** What the gateway brings into a container: Node, the guest and the agent. */
export class Installation {
  /** Real paths. */
  readonly files: string[] = [];
  /** Where a container shows each file, by the name that a command gives it. */
  private readonly shown = new Map<string, string>();
  private readonly program?: { name: string; interpreter: string[] };

  constructor(
    command: Command | undefined,
    private readonly trust: Trust,
  ) {
    for (const file of [process.execPath, ...GUEST_FILES]) this.bring(file, { isAlone: true });
    if (!command) return;
    const script = locate(command.program);
    const [name, ...options] =
      script && trust.isFixed(script) ? shebangOf(script.path, command.searchPath) : [];
    const interpreter = name === "node" ? process.execPath : name;
    for (const file of [command.program, interpreter ?? [], command.files].flat()) this.bring(file);
    if (interpreter && this.shown.has(interpreter))
      this.program = { name: command.program, interpreter: [interpreter, ...options] };
  }

  /** Its `#!` line would find the image's interpreter, which is the project's and may be missing or too old. */
  commandOf(words: string[]): string[] {
    const interpreter = words[0] === this.program?.name ? this.program?.interpreter : undefined;
    return [...(interpreter ?? []), ...words].map((word) => this.translate(word));
  }

  /** For a path, also as `--flag=path`. Other text stays as it is. */
  translate(word: string): string {
    const [flag = ""] = /^--[\w-]+=/.exec(word) ?? [];
    const shown = this.shown.get(word.slice(flag.length));
    return shown === undefined ? word : flag + shown;
  }

  /** Where one of `files` is mounted. */
  targetOf(file: string): string {
    return this.shown.get(file) ?? file;
  }

  private bring(name: string, { isAlone = false } = {}): void {
    const place = path.isAbsolute(name) ? locate(name) : undefined;
    if (!place || !this.trust.isFixed(place)) return;
    const real = place.path;
    const isNode = path.basename(real) === "node" || name === process.execPath;
    if ((OF_THE_DISTRIBUTION.test(real) && !isNode) || SYSTEM_FOLDER.test(real)) return;
    // Never a folder, since what is hidden in one is hidden by its path.
    const isMoved =
      isNode || (!place.isFolder && (SYSTEM_FOLDER.test(path.dirname(real)) || CERTIFICATES.test(real)));
    for (const each of [name, real]) this.shown.set(each, isMoved ? OWN_FOLDER + real : real);
    this.files.push(real, ...(isAlone || isMoved ? [] : surroundingsOf(name, real)));
  }
}

/** Of the system's folder of global packages only its own, since the image's npm may lie there too. */
function surroundingsOf(name: string, real: string): string[] {
  const global = GLOBAL_PACKAGE.exec(real)?.[0];
  if (global?.startsWith("/usr/")) return [global];
  const around = [...prefixOf(name), ...prefixOf(real), ...(isCode(real) ? packageOf(real) : [])];
  return around.filter((file) => !SYSTEM_FOLDER.test(file));
}
