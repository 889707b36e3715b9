import path from "node:path";
import { isOnThisMachine } from "../../config/repository-schema.ts";
import { findProgram } from "../../files/programs.ts";
import type { Entry } from "./config-file.ts";

/** Under this path, a listener serves repositories: `/git/https/git.example.com/team/app.git`, say. */
export const GIT_PATH = "/git/";

/** A repository's URL, cut where the path on its host begins. A local one is all `host`. */
export interface GitAddress {
  /** Such as `https://git.example.com/` or `git@git.example.com:`. */
  host: string;
  path: string;
}

export function addressOf(url: string): GitAddress {
  const [, host = url, rest = ""] =
    (!isOnThisMachine(url) && /^(\w+:\/\/[^/]+\/|[^/:]+:)(.*)$/.exec(url)) || [];
  return { host, path: rest };
}

/** The ways in which a `.gitmodules` may name the same host. */
export function spellingsOf(host: string): string[] {
  const name = hostnameOf(host);
  if (!name) return [host];
  return [
    ...new Set([
      host,
      host.replace(/^(https?:\/\/)[^/]*@/, "$1"),
      `https://${name}/`,
      `git@${name}:`,
      `ssh://git@${name}/`,
    ]),
  ];
}

/** The path on a listener that stands for this host. */
export function routeOf(host: string): string {
  const name = hostnameOf(host);
  if (!name)
    return encodeURI(path.posix.join(GIT_PATH, "file", host.replace(/^file:\/\//, "")).replace(/\/$/, ""));
  const [, scheme, place] = /^(https?):\/\/(?:[^/]*@)?(.*)$/.exec(host) ?? [];
  return `${GIT_PATH}${scheme ? `${scheme}/${place}` : `ssh/${name}/`}`;
}

/** The settings that lead git in a checkout to the listener, for these repositories' hosts. */
export function originEntries(
  urls: string[],
  { url, key }: { url: string; key: string },
  searchPath: string,
): Entry[] {
  const redirects = urls.map(addressOf).flatMap(({ host, path }): Entry[] => [
    // The longest match wins, so this one outdoes a lone user's own rewriting of the host.
    [`url.${url}${routeOf(host)}${path}.insteadof`, host + path],
    ...spellingsOf(host).map((spelling): Entry => [`url.${url}${routeOf(spelling)}.insteadof`, spelling]),
  ]);
  // Some agents turn the system's git settings off, where git-lfs is usually set up.
  const lfs: Entry[] = [
    ["filter.lfs.process", "git-lfs filter-process"],
    ["filter.lfs.required", "true"],
  ];
  return [
    ...redirects,
    [`http.${url}/.extraheader`, `x-api-key: ${key}`],
    ...(findProgram("git-lfs", searchPath) ? lfs : []),
  ];
}

function hostnameOf(host: string): string | undefined {
  return /^(?:(?!file:)\w+:\/\/)?(?:[^/@]*@)?(\[[^\]]+\]|[^/:@]+)(?::\d*)?\/?$/.exec(host)?.[1];
}
