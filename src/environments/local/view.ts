import { homedir } from "node:os";
import { ancestors, isReadable } from "../../files/programs.ts";
import { isInside, locate, type Place, type Symlink } from "../../files/real-path.ts";
import { inAny, placesOf, trustOf } from "../../files/trust.ts";
import type { Files, Mask } from "../environment.ts";
import { installationOf } from "./installation.ts";
import { swapped } from "./swappable.ts";

const SYSTEM = [
  "/usr",
  "/bin",
  "/sbin",
  "/lib",
  "/lib32",
  "/lib64",
  "/etc",
  "/opt",
  "/nix/store",
  // This one is often a link into /run.
  "/etc/resolv.conf",
  "/sys/devices/system/cpu",
  "/sys/fs/cgroup",
  "/sys/kernel/mm/transparent_hugepage",
];

/** A gateway that runs as root would pass on its right to read these. */
const SYSTEM_SECRETS = [
  "/etc/shadow",
  "/etc/shadow-",
  "/etc/gshadow",
  "/etc/gshadow-",
  "/etc/ssl/private",
  ...["rsa", "ecdsa", "ed25519"].map((kind) => `/etc/ssh/ssh_host_${kind}_key`),
];

type AreaAccess = "hide" | "read" | "write";

export interface Area {
  path: string;
  isFolder: boolean;
  access: AreaAccess;
}

/** The file system as one worker sees it. */
export interface View {
  /** Outermost first. The innermost area that holds a file decides; a file in none is out of sight. */
  areas: Area[];
  /** The links by which the areas are known. */
  links: Symlink[];
  masks?: Mask[];
  /** A writable folder whose path may lead elsewhere by the time that the sandbox follows it. */
  swappable?: string;
}

/** With `brought`, the system is an image's, and only those files of this machine's installation are added. */
export function planView(files: Omit<Files, "temp">, brought?: string[]): View {
  const hidden = placesOf([...files.hide, ...SYSTEM_SECRETS.filter(isReadable)]);
  const { swappable } = files;
  const own = swappable ? [...files.own, swappable] : files.own;
  const { isHonest, isFixed, writable } = trustOf({ own, write: files.write });
  if (swappable && !writable.some((place) => place.path === swappable)) throw swapped(swappable);
  const home = locate(homedir())?.path ?? "/";
  const needed = brought ?? (files.command ? installationOf(files.command, { isHonest, isFixed }) : []);
  const installed = placesOf([...needed, ...(files.tools ?? [])]).filter(
    (place) =>
      !isInside(place.path, home) && ![place, ...place.links].some((step) => inAny(hidden, step.path)),
  );
  const readable = [...placesOf([...(brought ? [] : SYSTEM), ...files.read]), ...installed].filter(isHonest);
  const wanted = [
    ...readable.filter(isFixed).map((place) => area(place, "read")),
    ...hidden.map((place) => area(place, "hide")),
    ...writable.map((place) => area(place, "write")),
  ];
  const links = [...readable, ...writable].flatMap((place) => place.links);
  const areas = essential(wanted);
  if (files.isReadOnly) for (const area of areas) if (area.access === "write") area.access = "read";
  const distinctLinks = [...new Map(links.map((link) => [link.path, link])).values()];
  return { areas, links: distinctLinks, masks: files.masks, swappable };
}

export function accessAt(areas: Area[], file: string): AreaAccess {
  return areas.findLast((area) => isInside(area.path, file))?.access ?? "hide";
}

/** An agent could rename the folder above a hidden one for its next worker to read, but not a mount point. */
export function withPinnedParents(areas: Area[]): Area[] {
  const parents = areas
    .filter((area) => area.access === "hide")
    .flatMap((area) => ancestors(area.path))
    .filter((folder) => accessAt(areas, folder) === "write" && !areas.some((area) => area.path === folder));
  const pins = [...new Set(parents)].map((path): Area => ({ path, isFolder: true, access: "write" }));
  return [...areas, ...pins].sort((a, b) => a.path.length - b.path.length);
}

/** Sorts the areas and drops those that change nothing. Of two for one path, the later wins. */
function essential(wanted: Area[]): Area[] {
  const distinct = [...new Map(wanted.map((area) => [area.path, area])).values()];
  const areas: Area[] = [];
  for (const area of distinct.sort((a, b) => a.path.length - b.path.length)) {
    if (accessAt(areas, area.path) !== area.access) areas.push(area);
  }
  return areas;
}

const area = ({ path, isFolder }: Place, access: AreaAccess): Area => ({ path, isFolder, access });
