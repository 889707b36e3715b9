import { clip } from "../../audit.ts";
import { repositoriesOf } from "../../config/repository-schema.ts";
import type { Config } from "../../config/schema.ts";
import { Refusal } from "../../rpc/errors.ts";
import { EVERYONE, type Viewer } from "../../store/tables/viewers.ts";
import type { SessionContext } from "../context.ts";
import { sessionNotFound } from "../refusals.ts";
import type { Session } from "../session.ts";

type Context = Pick<SessionContext, "config" | "users" | "store" | "cluster">;

export function viewerOf(config: Config, user: { name: string }): Viewer {
  return { name: user.name, repositories: repositoriesOf(config, user).map(({ name }) => name) };
}

/** Replaces the list of those who may watch. `by` is who decided that. */
export async function setViewers(
  context: Context,
  session: Session,
  users: string[],
  by: string,
): Promise<string[]> {
  const { id, record } = session;
  const named = await Promise.all(users.map((each) => nameOf(context, each)));
  const names = [...new Set(named)].filter((name) => name !== record.owner).sort();
  const fault = names.map((name) => faultOf(context, session, name)).find(Boolean);
  if (fault) throw new Refusal("invalid_params", fault);
  if (!(await context.store.viewers.replace(id, names))) throw sessionNotFound();
  session.audit({ event: "share", decision: "allow", by, rule: "", subject: { users: names } });
  context.cluster?.announce({ type: "viewers", sessionId: id });
  await dropFormerViewers(context, session);
  return names;
}

/** Stops the updates to those who watch on this node, and no longer may. */
export async function dropFormerViewers({ config, store }: Context, { id, log }: Session): Promise<void> {
  for (const reader of [...log.readers].filter(({ isViewer }) => isViewer))
    if (!(await store.sessions.isShared(id, viewerOf(config, reader.client.user)))) reader.drop();
}

export function onlyWatches(): Refusal {
  return new Refusal(
    "policy_denied",
    "This session is another user's, and you may only watch it. To go on with it, make a copy of your own.",
  );
}

/** Nobody knows a colleague's id at the issuer, so their address stands for it. */
async function nameOf({ users, store }: Context, given: string): Promise<string> {
  if (!given.includes("@") || users.peek(given)) return given;
  const [name = given, other] = await store.accounts.withEmail(given);
  if (other === undefined) return name;
  throw new Refusal(
    "invalid_params",
    `Several users have the address "${clip(given)}". Give the name that GET /v2/me shows the one that you mean.`,
  );
}

function faultOf(
  { config, users }: Context,
  { record: { checkout } }: Session,
  name: string,
): string | false {
  if (name === EVERYONE)
    return (
      !checkout &&
      `"${EVERYONE}" means all who may use the session's repository, and it has none. Name the users.`
    );
  if (!users.peek(name))
    return `There is no user "${clip(name)}". Give their user name, or the address with which they have signed in here.`;
  const mayUse = !checkout || viewerOf(config, { name }).repositories.includes(checkout.repository);
  return (
    !mayUse &&
    `"${clip(name)}" may not use the repository "${checkout.repository}". Ask the operator to add them.`
  );
}
