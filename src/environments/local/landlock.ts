import { readdirSync } from "node:fs";
import path from "node:path";
import { requireSystemProgram } from "../../files/programs.ts";
import { isInside } from "../../files/real-path.ts";
import type { LocalBackend } from "../environment.ts";
import { localBackend } from "./backend.ts";
import { refuseDebugger } from "./processes/signals.ts";
import { backTo, enterReal } from "./swappable.ts";
import type { Area, View } from "./view.ts";

const FILE_RIGHTS = { read: "execute,read-file", write: "execute,read-file,write-file,truncate" };
const FOLDER_RIGHTS = {
  read: "read-dir",
  write: "read-dir,remove-dir,remove-file,make-dir,make-reg,make-sock,make-fifo,make-sym,refer",
};

const KERNEL_FILES: Area[] = [
  // Landlock itself keeps a worker from the environment, memory and open files of processes outside it.
  { path: "/proc", isFolder: true, access: "read" },
  ...["null", "zero", "full", "random", "urandom"].map(
    (device): Area => ({ path: `/dev/${device}`, isFolder: false, access: "write" }),
  ),
];

// Root's capabilities would let it read other processes' environments in spite of Landlock.
const DROP_CAPABILITIES = ["--bounding-set", "-all", "--inh-caps", "-all"];

export function landlock(isolatesNetwork: boolean): LocalBackend {
  refuseDebugger();
  const outer = isolatesNetwork ? networkNamespace() : [];
  const setpriv = requireSystemProgram("setpriv");
  const hasCapabilities = isolatesNetwork || process.getuid?.() === 0;
  return localBackend({
    name: "landlock",
    isolatesNetwork,
    canMask: false,
    prefixes(view, cwd) {
      const confine = [setpriv, ...landlockArgs(view, hasCapabilities), "--"];
      return {
        outer,
        inner: view.swappable ? [...enterReal(view.swappable), ...confine, ...backTo(cwd)] : confine,
      };
    },
  });
}

/** The arguments of setpriv(1) that give a program this view. Nothing in a writable folder can be hidden. */
function landlockArgs({ areas, swappable }: View, hasCapabilities: boolean): string[] {
  const hidden = areas.filter((area) => area.access === "hide").map((area) => area.path);
  const granted = areas.flatMap((area) => {
    // By then it is the current folder, which no link can replace.
    if (area.path === swappable) return { ...area, path: "." };
    return area.access === "read" ? around(area, hidden) : area;
  });
  const flags = ["--no-new-privs", ...(hasCapabilities ? DROP_CAPABILITIES : []), "--landlock-access", "fs"];
  return [...flags, ...[...granted, ...KERNEL_FILES].flatMap(rule)];
}

/** What goes before setpriv for a network namespace with only loopback. Setting that up takes capabilities. */
function networkNamespace(): string[] {
  const [unshare, ip] = [requireSystemProgram("unshare"), requireSystemProgram("ip")];
  const flags = ["--user", "--map-current-user", "--keep-caps", "--net"];
  return [unshare, ...flags, "--", "/bin/sh", "-c", '"$0" link set lo up && exec "$@"', ip];
}

function rule({ path, isFolder, access }: Area): string[] {
  if (access === "hide") return [];
  const rights = isFolder ? `${FILE_RIGHTS[access]},${FOLDER_RIGHTS[access]}` : FILE_RIGHTS[access];
  return ["--landlock-rule", `path-beneath:${rights}:${path}`];
}

/** Landlock can only grant. So in place of a folder that holds something hidden, grant its other entries. */
function around(area: Area, hidden: string[]): Area[] {
  if (hidden.includes(area.path)) return [];
  if (!hidden.some((file) => isInside(area.path, file))) return [area];
  return readdirSync(area.path, { withFileTypes: true })
    .filter((entry) => entry.isFile() || entry.isDirectory())
    .flatMap((entry) =>
      around({ ...area, path: path.join(area.path, entry.name), isFolder: entry.isDirectory() }, hidden),
    );
}
