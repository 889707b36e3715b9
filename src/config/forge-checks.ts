import type { Problem } from "./error.ts";
import { forgeAddressOf } from "./forge-schema.ts";
import type { RepositoryConfig } from "./repository-schema.ts";
import { faultOfAgent, faultOfRepository, faultOfUser } from "./run-checks.ts";
import type { Config, Settings } from "./schema.ts";

/** Finds what would keep a repository's pull requests or triggers from working. */
export function* unusableForges(settings: Settings): Generator<Problem> {
  for (const [name, repository] of Object.entries(settings.repositories)) {
    const faults = { ...faultsOfForge(repository), ...faultsOfTriggers(name, repository, settings) };
    for (const [key, message] of Object.entries(faults))
      if (message) yield { path: ["repositories", name, ...key.split(".")], message };
  }
}

/** What lets triggers start, and keeps them from being of use. */
export function* warningsOnTriggers({ repositories, policy, publicUrl }: Config): Generator<string> {
  for (const [name, { triggers }] of Object.entries(repositories)) {
    if (!triggers) continue;
    const { user, approvals } = triggers;
    const allows = policy.rules.some(
      (rule) => rule.action === "allow" && !rule.host && (rule.user ?? user) === user,
    );
    if (!allows && policy.default !== "allow" && approvals === "reject")
      yield `repository ${name}: No rule allows "${user}" anything, so its agent can answer questions and change no file. Add { user: ${user}, action: allow } to policy.rules, or narrower ones.`;
  }
  if (!publicUrl && Object.values(repositories).some(({ forge }) => forge))
    yield "The links that the gateway posts on a forge have the address that it listens on. Set publicUrl for others to open them.";
}

function faultsOfForge({ url, token, forge }: RepositoryConfig): Record<string, string | false | undefined> {
  if (!forge) return {};
  if (!isHttp(url) || !forgeAddressOf(url, forge).project.includes("/"))
    return { url: "A forge needs the https URL, such as https://git.example.com/team/app.git." };
  if (!forge.app) return { forge: !token && 'Add the "token" of the account that opens the pull requests.' };
  return {
    "forge.app": forge.type !== "github" && 'Only GitHub has Apps. Give the repository a "token".',
    token: token && "The App takes the place of the token. Remove one of the two.",
  };
}

function faultsOfTriggers(
  name: string,
  repository: RepositoryConfig,
  settings: Settings,
): Record<string, string | false | undefined> {
  const { forge, triggers, pushBranches } = repository;
  if (!triggers) return {};
  if (!forge) return { triggers: "Triggers need a forge. Add one, such as forge: { type: gitea }." };
  const { user, agent } = triggers;
  const [first] = Object.entries(settings.repositories).find(([, each]) => hearsSame(each, repository)) ?? [
    name,
  ];
  return {
    "triggers.user": faultOfUser(settings, user) || faultOfRepository(settings, user, name),
    "triggers.agent": agent && faultOfAgent(settings, user, agent),
    pushBranches:
      pushBranches.length === 0 && "A pull request needs a branch. Allow some, or remove triggers.",
    triggers:
      first !== name && `"${first}" would answer the same mentions. Keep the triggers of one of the two.`,
  };
}

function hearsSame(a: RepositoryConfig, b: RepositoryConfig): boolean {
  const nameOf = ({ url, token, forge, triggers }: RepositoryConfig) =>
    forge && triggers && isHttp(url) && JSON.stringify([forgeAddressOf(url, forge), token ?? forge.app?.id]);
  return a === b || (Boolean(nameOf(a)) && nameOf(a) === nameOf(b));
}

function isHttp(url: string): boolean {
  return /^https?:/i.test(url) && URL.canParse(url);
}
