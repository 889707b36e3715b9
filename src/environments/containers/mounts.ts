import { mkdir, writeFile } from "node:fs/promises";
import path from "node:path";
import { isInside, locate } from "../../files/real-path.ts";
import type { Files } from "../environment.ts";
import { accessAt, type View, withPinnedParents } from "../local/view.ts";
import type { Mount } from "./engine.ts";
import type { Installation } from "./installation.ts";

interface Plan {
  view: View;
  installation: Installation;
  files: Files;
  home: string | undefined;
  /** For the files that only stand in for others. No program can write there. */
  folder: string;
}

/** The mounts that give a container this view, outermost first. */
export async function mountsFor({ view, installation, files, home, folder }: Plan): Promise<Mount[]> {
  const unreadable = path.join(folder, "masked");
  await writeFile(unreadable, "", { mode: 0 });
  const { areas, masks = [] } = view;
  const scaffolding: string[] = [];
  const mounts = withPinnedParents(areas).map(({ path: file, isFolder, access }): Mount => {
    if (access !== "hide")
      return { source: file, target: installation.targetOf(file), isReadOnly: access === "read" };
    if (!isFolder) return { source: unreadable, target: file, isReadOnly: true };
    scaffolding.push(path.join(folder, `empty-${scaffolding.length}`));
    return { source: scaffolding.at(-1) as string, target: file, isReadOnly: true };
  });
  // A file inside a folder of the view is no area itself, as with a Node among the agent's packages.
  for (const source of installation.files) {
    const target = installation.targetOf(source);
    if (target !== source && accessAt(areas, source) === "read")
      mounts.push({ source, target, isReadOnly: true });
  }
  for (const { path: target, replacement = unreadable } of masks)
    if (accessAt(areas, target) !== "hide") mounts.push({ source: replacement, target, isReadOnly: true });
  // Many programs ignore TMPDIR.
  const temp = { source: files.temp, target: "/tmp", isReadOnly: false };
  const all = [temp, ...(await accountFiles(folder, home)), ...mounts, ...aliases(view, mounts)];
  const distinct = [...new Map(all.map((mount) => [mount.target, mount])).values()];
  distinct.sort((a, b) => a.target.length - b.target.length);
  for (const empty of scaffolding) await mkdir(empty);
  await makeMountPoints(distinct, (outer) => outer === temp || scaffolding.includes(outer.source));
  return distinct;
}

/** A container's root cannot be given a link, so what one leads to is mounted under its name too. */
function aliases({ areas, links }: View, mounts: Mount[]): Mount[] {
  return links.flatMap((link) => {
    const real = locate(link.path)?.path;
    if (real === undefined || accessAt(areas, link.path) !== "hide") return [];
    // Inside a writable folder, an agent could put a link in its place.
    const whole = accessAt(areas, real) === "read" ? [{ source: real, target: real, isReadOnly: true }] : [];
    return [...whole, ...mounts.filter(({ target }) => isInside(real, target))].map((mount) => ({
      ...mount,
      target: path.join(link.path, path.relative(real, mount.target)),
    }));
  });
}

/** An image seldom knows the gateway's uid, and programs such as PostgreSQL and ssh refuse an account with no name. */
async function accountFiles(folder: string, home = "/tmp"): Promise<Mount[]> {
  const [uid, gid] = [process.getuid?.(), process.getgid?.()];
  const texts = {
    passwd: [
      `${uid ? "agent" : "root"}:x:${uid}:${gid}::${/[:\n]/.test(home) ? "/tmp" : home}:/bin/sh`,
      ...(uid ? ["root:x:0:0::/root:/bin/sh"] : []),
      "nobody:x:65534:65534::/nonexistent:/bin/false",
    ],
    group: ["root:x:0:", ...(gid ? [`agent:x:${gid}:`] : []), "nogroup:x:65534:"],
  };
  return Promise.all(
    Object.entries(texts).map(async ([name, lines]) => {
      const source = path.join(folder, name);
      await writeFile(source, `${lines.join("\n")}\n`);
      return { source, target: `/etc/${name}`, isReadOnly: true };
    }),
  );
}

/** An engine cannot make one in a read-only mount, and elsewhere makes it as root, so that the gateway cannot remove it. */
async function makeMountPoints(mounts: Mount[], isNew: (mount: Mount) => boolean): Promise<void> {
  for (const [index, { source, target }] of mounts.entries()) {
    const outer = mounts.slice(0, index).findLast((each) => isInside(each.target, target));
    if (!outer || !isNew(outer)) continue;
    const point = path.join(outer.source, path.relative(outer.target, target));
    const isFolder = locate(source)?.isFolder;
    await mkdir(isFolder ? point : path.dirname(point), { recursive: true });
    if (!isFolder) await writeFile(point, "");
  }
}
