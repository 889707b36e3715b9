import path from "node:path";
import picomatch from "picomatch";
import { CHECKOUTS_FOLDER } from "../users/folder-name.ts";

export type PathMatcher = (workspace: string, file: string) => boolean;

const INVISIBLE = /\p{Default_Ignorable_Code_Point}/gu;
const SPACES = /[\p{Space_Separator}\t]+/gu;
const IN_CHECKOUT = new RegExp(`^\\${CHECKOUTS_FOLDER}/[^/]+/`);

/**
 * Matches an absolute file. A relative pattern starts at the workspace, and an absolute one at the root. `isWide` is for
 * patterns that must not be got round: they match in either case, as some file systems do, and from each checkout too.
 */
export function pathMatcher(patterns: readonly string[], { isWide = false } = {}): PathMatcher {
  // Without the `s` flag, a line break in a folder's name would get past `**`.
  const options = { dot: true, nonegate: true, flags: isWide ? "is" : "s" };
  const globs = patterns.flatMap(spellingsOf).map((pattern) => pattern.replace(/\/$/, "/**"));
  const fromRoot = picomatch(globs.filter(path.isAbsolute), options);
  const fromWorkspace = picomatch(
    globs.filter((glob) => !path.isAbsolute(glob)),
    options,
  );
  return (workspace, file) => {
    // An empty path matches no glob, so the workspace itself gets a name that only `*` and `**` match.
    const relative = path.relative(workspace, file) || "\0";
    const inCheckout =
      isWide && IN_CHECKOUT.test(relative) && fromWorkspace(relative.replace(IN_CHECKOUT, ""));
    return inCheckout || fromRoot(file) || fromWorkspace(relative);
  };
}

/**
 * A pattern as it is written, and as it looks. Text pasted from a web page brings no-break spaces and
 * zero-width characters that nobody can see. A file's name can really hold them, so both must match.
 */
export function spellingsOf(pattern: string): string[] {
  const seen = pattern.replace(INVISIBLE, "").replace(SPACES, " ").trim();
  return seen === pattern || seen === "" ? [pattern] : [pattern, seen];
}
