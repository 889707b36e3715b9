import path from "node:path";
import { infoOf } from "../checkouts/checkout.ts";
import { realPath } from "../files/real-path.ts";
import { type Params, withGatewayMeta } from "../rpc/message.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { User } from "../users/user.ts";
import type { ConnectionRequest } from "./methods.ts";
import { listParams, parseParams } from "./params.ts";

const PAGE_SIZE = 50;
/** What reading a session costs besides its details, in the pacer's unit: bytes of JSON. */
const READ_COST = 4096;

export async function listSessions({ client }: ConnectionRequest, raw: Params): Promise<Params> {
  const { cwd, cursor } = parseParams(listParams, raw);
  const { user } = client;
  const { store, shares } = client.context;
  const folder = cwd === undefined ? undefined : storedFolderOf(user, cwd);
  const page = await store.sessions.list({ owner: user.name, cwd: folder, cursor, limit: PAGE_SIZE });
  // The directories are among a session's details, which can take megabytes. So each is read in the user's own time.
  const { pacer } = shares.of(user.name);
  const costOf = (record?: SessionRecord) => READ_COST + (record?.details.size ?? 0);
  const sessions: Params[] = [];
  for (const { id } of page.sessions) {
    const record = await pacer.read(() => store.sessions.get(id), costOf);
    if (record) sessions.push(listed(record));
  }
  return { sessions, nextCursor: page.nextCursor };
}

/** It only filters the user's own sessions, so no folder is refused. One that cannot be resolved matches none. */
function storedFolderOf({ workspace }: User, cwd: string): string {
  return realPath(cwd !== "/" && path.isAbsolute(cwd) ? cwd : `${workspace}/${cwd}`) ?? "";
}

function listed({
  id,
  cwd,
  title,
  updatedAt,
  agent,
  state,
  turns,
  checkout,
  details,
}: SessionRecord): Params {
  const { additionalDirectories } = details.setup;
  return withGatewayMeta(
    { sessionId: id, cwd, additionalDirectories, title, updatedAt: new Date(updatedAt).toISOString() },
    { agent, state, turns, checkout: checkout && infoOf(checkout) },
  );
}
