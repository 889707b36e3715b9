import { existsSync } from "node:fs";
import path from "node:path";
import { type Repository, repositoriesOf } from "../../config/repository-schema.ts";
import type { Config } from "../../config/schema.ts";
import { parseEntries } from "../../launch/git/config-file.ts";
import { addressOf, routeOf, spellingsOf } from "../../launch/git/origin.ts";
import type { CheckoutRecord } from "../../store/tables/checkouts.ts";
import type { CheckoutContext } from "../context.ts";
import { mayPushTo } from "../repositories.ts";
import type { Mirror, Mirrors } from "./mirror.ts";

const MAX_DEPTH = 4;
/** It cannot be read as an option or a step upward. */
const PLAIN_NAME = /^(?!\.+$|-)([\w.~+@-]|%20)+$/;

export interface Served {
  mirror: Mirror;
  /** For a submodule, the commits at which it is wanted. No branch of its own need lead to them. */
  pinned: string[];
}

type Pinned = { mirror: Mirror; revision: string };

/**
 * The repository that a checkout may read at this path of its listener: its own, or a submodule on the same host.
 *
 * The gateway reads a submodule with the operator's credential, which may open every repository on that host. So only
 * the `.gitmodules` of the default branch counts, and that of the task's ref if it is a tag or a branch which takes no
 * push. An agent's own pushed branch could name any.
 */
export async function findServed(
  context: Pick<CheckoutContext, "config" | "mirrors">,
  { ref, commit, owner }: CheckoutRecord,
  own: Repository,
  route: string,
  signal: AbortSignal,
): Promise<Served | undefined> {
  const { mirrors } = context;
  const mirror = mirrors.of(own);
  if (isAt(own, route)) return { mirror, pinned: [] };
  const { host, path: place } = addressOf(own.url);
  if (place === "" || !spellingsOf(host).some((spelling) => route.startsWith(routeOf(spelling))))
    return undefined;

  const name = ref.replace(/^refs\/(heads|tags)\//, "");
  const ofTask = mayPushTo(own, name) ? [] : [`refs/heads/${name}`, `refs/tags/${name}`];
  const tips = await Promise.all(ofTask.map((each) => read(mirror, ["rev-parse", "--verify", each], signal)));
  const named = tips.map((tip) => tip.trim()).filter(Boolean);
  const trusted = [...new Set(["HEAD", ...named, ...(named.length > 0 && commit ? [commit] : [])])];
  let level = trusted.map((revision) => ({ mirror, revision }));
  for (let depth = 0; depth < MAX_DEPTH && level.length > 0; depth++) {
    level = (await Promise.all(level.map((each) => submodulesOf(mirrors, each, signal)))).flat();
    const found = level.filter((each) => isAt(each.mirror.repository, route));
    if (found[0] && isClosedTo(context.config, owner, route)) return undefined;
    if (found[0]) return { mirror: found[0].mirror, pinned: found.map(({ revision }) => revision) };
  }
  return undefined;
}

/** Those on the same host, each with the commit that is pinned. None if the repository has not been fetched. */
async function submodulesOf(mirrors: Mirrors, { mirror, revision }: Pinned, signal: AbortSignal) {
  if (!existsSync(mirror.folder)) return [];
  const parent = mirror.repository;
  const listing = await read(
    mirror,
    ["config", "--null", "--list", "--blob", `${revision}:.gitmodules`],
    signal,
  );
  const settings = new Map(parseEntries(listing));
  const found: Pinned[] = [];
  for (const [key, listed] of settings) {
    const url = /^submodule\..*\.url$/s.test(key) ? onSameHost(parent.url, listed) : undefined;
    const folder = settings.get(key.replace(/url$/, "path"));
    const pinned =
      url && folder && (await read(mirror, ["rev-parse", "--verify", `${revision}:${folder}`], signal));
    if (pinned) found.push({ mirror: mirrors.of({ ...parent, url }), revision: pinned.trim() });
  }
  return found;
}

/** The listed URL, spelled as the parent's is, so that the same credential works. */
function onSameHost(parentUrl: string, listed: string): string | undefined {
  const { host, path: from } = addressOf(parentUrl);
  const spelling = spellingsOf(host).find((each) => listed.startsWith(each));
  const place = /^\.\.?\//.test(listed)
    ? path.posix.join(from, listed)
    : spelling && listed.slice(spelling.length);
  return place && place.length < 500 && isPlain(place) ? host + place : undefined;
}

function isPlain(place: string): boolean {
  return place
    .replace(/^\/|\/$/g, "")
    .split("/")
    .every((part) => PLAIN_NAME.test(part));
}

function isAt({ url }: Pick<Repository, "url">, route: string): boolean {
  const { host, path: place } = addressOf(url);
  const bare = (name: string) => name.replace(/\/*(\.git)?\/*$/, "").toLowerCase();
  return spellingsOf(host).some((spelling) => bare(routeOf(spelling) + place) === bare(route));
}

/** The operator lists it, and not for this user. */
function isClosedTo(config: Config, user: string, route: string): boolean {
  const isListed = Object.values(config.repositories).some((each) => isAt(each, route));
  return isListed && !repositoriesOf(config, { name: user }).some((each) => isAt(each, route));
}

/** Empty if the command fails, as where the commit has no such file. */
async function read(mirror: Mirror, args: string[], signal: AbortSignal) {
  const { exitCode, stdout } = await mirror.run(args, { name: "Reading the submodules", signal });
  return exitCode === 0 ? String(stdout) : "";
}
