import picomatch from "picomatch";
import { foldersOf } from "../trees.ts";

/**
 * Tells whether `setup` depends on a file. As in a `.gitignore`, a glob with no slash matches at any depth, and a
 * folder stands for all that is in it. A glob that starts with `!` names exceptions.
 */
export function inputMatcher(setupInputs: string[] | undefined): (file: string) => boolean {
  if (!setupInputs) return () => true;
  const wanted = setupInputs.filter((glob) => !glob.startsWith("!"));
  const exceptions = setupInputs.filter((glob) => glob.startsWith("!")).map((glob) => glob.slice(1));
  const isWanted = matcherOf(wanted.length === 0 && exceptions.length > 0 ? ["**"] : wanted);
  const isException = matcherOf(exceptions);
  return (file) => isWanted(file) && !isException(file);
}

function matcherOf(globs: string[]): (file: string) => boolean {
  const matches = picomatch(globs.map(fromTop), { dot: true, nonegate: true });
  return (file) => [...foldersOf(file), file].some((each) => matches(each));
}

function fromTop(glob: string): string {
  const name = glob.replace(/\/+$/, "");
  if (name === "" || name === ".") return "**";
  return name.includes("/") ? name.replace(/^\.?\/+/, "") : `**/${name}`;
}
