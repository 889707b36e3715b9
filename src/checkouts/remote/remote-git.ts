import type { Repository } from "../../config/repository-schema.ts";
import { type Finished, onHost } from "../../environments/run.ts";
import { findSystemProgram } from "../../files/programs.ts";
import { Refusal } from "../../rpc/errors.ts";
import { Scrubber } from "../../workers/scrub.ts";
import type { RemoteContext } from "../context.ts";
import { type Job, runProgram } from "../programs.ts";

/**
 * The rest of the gateway's environment is passed on, since a credential helper may read any variable. These would
 * choose another repository or index, or print the token.
 */
const WITHHELD = /^GIT_(?!SSH|SSL_|CONFIG_|ASKPASS$|PROXY_|HTTP_|EXEC_PATH$)/;

const TOKEN_VARIABLE = "ACP_GATEWAY_GIT_TOKEN";

const SETTINGS = [
  "core.hooksPath=/dev/null",
  // A volume's files may have another owner.
  "safe.directory=*",
  // Another node may be fetching into the same mirror.
  "core.filesRefLockTimeout=2000",
  "core.packedRefsTimeout=2000",
  // A checkout needs its commit also after the remote has dropped it.
  "gc.pruneExpire=never",
  "gc.autoDetach=false",
  // A clone copies one pack faster than many loose objects.
  "fetch.unpackLimit=1",
];

export interface RemoteJob extends Job {
  env?: Record<string, string>;
  /** It works on the mirror alone, so it needs no credential, for which a forge may have to be asked. */
  isLocal?: boolean;
}

/** The only git that has the network and a credential. It works on a mirror, and never on a checkout. */
export async function remoteGit(
  context: RemoteContext,
  repository: Repository,
  args: string[],
  job: RemoteJob,
): Promise<Finished> {
  const { url } = repository;
  const token = job.isLocal ? undefined : await context.forges.gitToken(repository);
  const inherited = Object.entries(process.env).filter(([name]) => !WITHHELD.test(name));
  const env = {
    ...(Object.fromEntries(inherited) as Record<string, string>),
    ...(token && { [TOKEN_VARIABLE]: token }),
    GIT_TERMINAL_PROMPT: "0",
    GIT_DEFAULT_REF_FORMAT: "files",
    LC_ALL: "C",
    ...job.env,
  };
  const settings = [...SETTINGS, ...(token ? credentialSettings(url) : [])].flatMap((each) => ["-c", each]);
  const scrub = scrubberFor(url, token);
  const result = await runProgram(context, onHost([gitProgram(), ...settings, ...args], { variables: env }), {
    ...job,
    onStderr: job.onStderr && ((tail) => job.onStderr?.(scrub(tail))),
  });
  return { ...result, stderr: scrub(result.stderr) };
}

export function gitProgram(): string {
  const git = findSystemProgram("git");
  if (git) return git;
  throw new Refusal("checkout_failed", "Checkouts need git. Ask the operator to install it on the gateway.");
}

/** The token is in no argument. No other helper may store it, and no other host gets it after a redirect. */
function credentialSettings(url: string): string[] {
  const helper = `!f() { printf 'password=%s\\n' "$${TOKEN_VARIABLE}"; }; f`;
  return [
    "credential.helper=",
    `credential.username=${userNameFor(url)}`,
    `credential.${new URL(url).origin}.helper=${helper}`,
  ];
}

/** The URL's own, or else the one that the host wants beside a token. Most hosts take any. */
export function userNameFor(url: string): string {
  const { username, hostname } = new URL(url);
  return decodeURIComponent(username) || (hostname === "bitbucket.org" ? "x-token-auth" : "x-access-token");
}

/** A remote may repeat what it was sent. */
function scrubberFor(url: string, token: string | undefined): (text: string) => string {
  const scrubber = new Scrubber();
  if (token) scrubber.learn([token, btoa(`${userNameFor(url)}:${token}`)]);
  return (text) => scrubber.scrub(text);
}
