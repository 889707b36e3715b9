import path from "node:path";
import picomatch from "picomatch";

export type PathMatcher = (workspace: string, file: string) => boolean;

/** Matches an absolute file. A relative pattern starts at the workspace, and an absolute one at the root. */
export function pathMatcher(patterns: readonly string[], { ignoreCase = false } = {}): PathMatcher {
  // Without the `s` flag, a line break in a folder's name would get past `**`.
  const options = { dot: true, nonegate: true, flags: ignoreCase ? "is" : "s" };
  const globs = patterns.map((pattern) => pattern.replace(/\/$/, "/**"));
  const fromRoot = picomatch(globs.filter(path.isAbsolute), options);
  const fromWorkspace = picomatch(
    globs.filter((glob) => !path.isAbsolute(glob)),
    options,
  );
  // An empty path matches no glob, so the workspace itself gets a name that only `*` and `**` match.
  return (workspace, file) => fromRoot(file) || fromWorkspace(path.relative(workspace, file) || "\0");
}
