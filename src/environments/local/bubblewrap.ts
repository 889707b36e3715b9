import { requireSystemProgram } from "../../files/programs.ts";
import type { LocalBackend, Mask } from "../environment.ts";
import { localBackend } from "./backend.ts";
import { backTo, enterReal } from "./swappable.ts";
import { type Area, accessAt, type View, withPinnedParents } from "./view.ts";

export function bubblewrap(isolatesNetwork: boolean): LocalBackend {
  const command = [requireSystemProgram("bwrap"), ...(isolatesNetwork ? ["--unshare-net"] : [])];
  return localBackend({
    name: "bubblewrap",
    isolatesNetwork,
    canMask: true,
    prefixes(view, cwd, temp) {
      const guard = view.swappable ? [...enterReal(view.swappable), ...backTo(cwd)] : [];
      return { outer: [...command, ...bubblewrapArgs(view, cwd, temp), "--", ...guard], inner: [] };
    },
  });
}

/** The arguments of bwrap(1) that give a program this view, and its own process table. */
function bubblewrapArgs({ areas, links, masks = [] }: View, cwd: string, temp: string): string[] {
  // Whatever lies in a bound folder is there already.
  const missingLinks = links.filter((link) => accessAt(areas, link.path) === "hide");
  // A write outside the view must fail, not land in memory and vanish with the worker.
  const scaffolding = areas
    .filter((area) => area.access === "hide" && area.isFolder)
    .map((area) => area.path);
  if (accessAt(areas, "/") === "hide") scaffolding.push("/");
  return [
    "--die-with-parent",
    "--unshare-pid",
    "--unshare-ipc",
    "--cap-drop",
    "ALL",
    // Many programs ignore TMPDIR.
    "--bind",
    temp,
    "/tmp",
    ...withPinnedParents(areas).flatMap(mount),
    ...masks.filter(({ path }) => accessAt(areas, path) !== "hide").flatMap(mask),
    ...missingLinks.flatMap((link) => ["--symlink", link.target, link.path]),
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "--chdir",
    cwd,
    ...scaffolding.flatMap((folder) => ["--remount-ro", folder]),
  ];
}

function mount({ path, isFolder, access }: Area): string[] {
  if (access !== "hide") return [access === "write" ? "--bind" : "--ro-bind", path, path];
  return isFolder ? ["--tmpfs", path] : mask({ path });
}

const mask = ({ path, replacement = "/dev/null" }: Mask) => ["--ro-bind", replacement, path];
