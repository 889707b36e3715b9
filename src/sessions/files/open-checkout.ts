import path from "node:path";
import type { CheckoutRequest } from "../../../client/checkouts.ts";
import { GATEWAY } from "../../../client/methods.ts";
import { clip } from "../../audit.ts";
import type { Opening } from "../../checkouts/checkouts.ts";
import { checkoutFolder } from "../../checkouts/places.ts";
import { throttled } from "../../checkouts/progress.ts";
import { isInside, locate } from "../../files/real-path.ts";
import { Refusal } from "../../rpc/errors.ts";
import { gatewayMetaOf } from "../../rpc/message.ts";
import type { CheckoutRecord } from "../../store/tables/checkouts.ts";
import type { NewSession, SessionRecord } from "../../store/tables/sessions.ts";
import type { SetupParams } from "../binding/setup.ts";
import type { ClientRequest } from "../client.ts";
import type { SessionContext } from "../context.ts";
import { checkSessionQuota } from "../quotas.ts";

/** The checkout that a new session asks for, or that a fork inherits. */
export function wantedCheckout(params: SetupParams, source?: SessionRecord): CheckoutRequest | undefined {
  return source
    ? source.checkout
    : ((gatewayMetaOf(params).checkout ?? undefined) as CheckoutRequest | undefined);
}

/** What is checked of the set-up of a session that has a checkout. Its `cwd` may be a folder on the client's machine. */
export function setupInCheckout(params: SetupParams): SetupParams {
  if (!params.additionalDirectories?.length) return { ...params, cwd: "/" };
  const message = "A session with a checkout works only in that. Leave out additionalDirectories.";
  throw new Refusal("invalid_params", message);
}

/**
 * Makes a checkout and then stores its session, so that no crash leaves a session with half of one. With a warm
 * checkout, `session.id` becomes the id that it was made under. Dispose of the result once the session has its worker.
 */
export async function storeWithCheckout(
  context: Pick<SessionContext, "store" | "checkouts">,
  request: ClientRequest,
  session: NewSession,
  { wanted, params, source }: { wanted: CheckoutRequest; params: SetupParams; source?: SessionRecord },
): Promise<AsyncDisposable | undefined> {
  const { client, signal, id: requestId } = request;
  const { user } = client;
  const { repository } = wanted;
  await checkSessionQuota(context.store.sessions, user, 0, 1);
  using onProgress = throttled((progress) =>
    client.notice(GATEWAY.checkoutProgress, { requestId, repository, ...progress }),
  );
  const opening: Opening = { user, agent: session.agent, sessionId: session.id, signal, onProgress };
  if (!source?.checkout) {
    // An absolute one is the client's own folder, which means nothing in a checkout.
    const inside = path.isAbsolute(params.cwd) ? "." : params.cwd;
    return await context.checkouts.create(opening, wanted, (made) => {
      session.id = made.sessionId;
      return context.store.sessions.create({ ...session, cwd: folderIn(made, inside) });
    });
  }
  if (params.cursorId != null)
    throw new Refusal(
      "invalid_params",
      "A session with a checkout forks only at its end. Leave out cursorId, and undo in the fork.",
    );
  const from = checkoutFolder(source.checkout);
  await context.checkouts.copy(opening, source.checkout, (made) => {
    const note = `[This conversation has been forked. Your files are now in ${checkoutFolder(made)}, a copy of ${from}. Work only in the copy.]`;
    const details = { ...session.details, notes: [...(source.details.notes ?? []), note] };
    const cwd = folderIn(made, path.relative(from, source.cwd));
    return context.store.log.copy(source, { ...session, details, cwd });
  });
  return undefined;
}

export function folderIn(checkout: CheckoutRecord, named: string): string {
  const root = checkoutFolder(checkout);
  const place = locate(`${root}/${named}`);
  if (place?.isFolder && isInside(root, place.path)) return place.path;
  const message = `${clip(named)} is not a folder in "${checkout.repository}". Set cwd to one that is, or to "/".`;
  throw new Refusal("invalid_params", message);
}
