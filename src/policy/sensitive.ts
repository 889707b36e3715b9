import SETTINGS from "../../agents/settings-paths.json" with { type: "json" };
import type { Config } from "../config/schema.ts";
import { type PathMatcher, pathMatcher } from "./globs.ts";

const SECRETS = [
  "**/.env",
  "**/.env.*",
  "**/.envrc",
  "**/id_{rsa,dsa,ecdsa,ed25519,ecdsa_sk,ed25519_sk}",
  "**/*.{pem,key,p12,pfx,ppk}",
  "**/.{ssh,gnupg,aws,azure,kube}/**",
  "**/.config/{gcloud,gh}/**",
  "**/.docker/config.json",
  "**/.{netrc,pgpass,pypirc,git-credentials}",
];

/** Named like secrets, but published on purpose. */
const NOT_SECRETS = ["**/.env.{example,sample,template,dist}", "**/cacert.pem"];

/** Its hooks and config run programs. It is not masked, because agents need `git` to work. */
const REPOSITORY = ["**/.git/**"];

const isBuiltInSecret = pathMatcher(SECRETS, { isWide: true });
const isPublished = pathMatcher(NOT_SECRETS, { isWide: true });
const isRepository = pathMatcher(REPOSITORY, { isWide: true });
const isSettings = pathMatcher(SETTINGS, { isWide: true });

type Policy = Config["policy"];

/** Tells the files that a sandbox should mask: `.env` files, keys and the operator's `sensitivePaths`. */
export function secretMatcher(policy: Pick<Policy, "sensitivePaths" | "ordinaryPaths">): PathMatcher {
  const isAdded = pathMatcher(policy.sensitivePaths, { isWide: true });
  const isExcepted = pathMatcher(policy.ordinaryPaths);
  return (workspace, file) =>
    ((isBuiltInSecret(workspace, file) && !isPublished(workspace, file)) || isAdded(workspace, file)) &&
    !isExcepted(workspace, file);
}

/** Tells the files that an agent may neither read nor write. */
export function sensitiveMatcher(policy: Policy): PathMatcher {
  const isSecret = secretMatcher(policy);
  const isExcepted = pathMatcher(policy.ordinaryPaths);
  return (workspace, file) =>
    isSecret(workspace, file) || (isRepository(workspace, file) && !isExcepted(workspace, file));
}

/** Tells the files that an agent may read but not write, since it could grant itself rights there. */
export function settingsMatcher(policy: Policy): PathMatcher {
  const isExcepted = pathMatcher(policy.ordinaryPaths);
  return (workspace, file) => isSettings(workspace, file) && !isExcepted(workspace, file);
}
