import { homedir } from "node:os";
import { isReadable } from "../../files/programs.ts";
import { isInside, locate, type Place, type Symlink } from "../../files/real-path.ts";
import { type Command, installationOf } from "./installation.ts";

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

export type AreaAccess = "hide" | "read" | "write";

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
}

/** A secret file in the workspace. It cannot be opened, unless another file stands in for it. */
export interface Mask {
  path: string;
  standIn?: string;
}

export interface Trust {
  /** No agent could have laid the way there. */
  isHonest(place: Place): boolean;
  /** Nor could one have written what is there. */
  isFixed(place: Place): boolean;
}

export interface Wishes {
  /** The worker's own folders. */
  own: string[];
  /** What its config adds. These are granted inside a hidden folder too. */
  write: string[];
  read: string[];
  /** What it runs. The view adds what that needs. */
  command?: Command;
  /** What its tools need. Like the command's needs, these never open a hidden folder or the whole home. */
  tools?: string[];
  hide: string[];
}

export function planView(wishes: Wishes): View {
  const hidden = placesOf([...wishes.hide, ...SYSTEM_SECRETS.filter(isReadable)]);
  const { isHonest, isFixed, writable } = trustOf(wishes);
  const home = locate(homedir())?.path ?? "/";
  const needed = wishes.command ? installationOf(wishes.command, { isHonest, isFixed }) : [];
  const installed = placesOf([...needed, ...(wishes.tools ?? [])]).filter(
    (place) =>
      !isInside(place.path, home) && ![place, ...place.links].some((step) => inAny(hidden, step.path)),
  );
  const readable = [...placesOf([...SYSTEM, ...wishes.read]), ...installed].filter(isHonest);
  const wanted = [
    ...readable.filter(isFixed).map((place) => area(place, "read")),
    ...hidden.map((place) => area(place, "hide")),
    ...writable.map((place) => area(place, "write")),
  ];
  const links = [...readable, ...writable].flatMap((place) => place.links);
  return { areas: essential(wanted), links: [...new Map(links.map((link) => [link.path, link])).values()] };
}

export function trustOf(wishes: Pick<Wishes, "own" | "write">): Trust & { writable: Place[] } {
  const own = placesOf(wishes.own);
  // A link where an agent can write may be its own doing, so it never widens the view.
  // Nor does one in /proc, which leads to the gateway's own open files.
  const doubtful = [...own, ...placesOf([...wishes.write, "/proc"])];
  const isHonest = (place: Place) => !place.links.some((link) => inAny(doubtful, link.path));
  const writable = [...own, ...placesOf(wishes.write).filter(isHonest)];
  return { isHonest, isFixed: (place) => isHonest(place) && !inAny(writable, place.path), writable };
}

export function accessAt(areas: Area[], file: string): AreaAccess {
  return areas.findLast((area) => isInside(area.path, file))?.access ?? "hide";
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
const placesOf = (names: string[]) => [...new Set(names)].flatMap((name) => locate(name) ?? []);
const inAny = (folders: Place[], file: string) => folders.some((folder) => isInside(folder.path, file));
