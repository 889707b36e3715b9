import { z } from "zod";
import type { Session } from "../../client/sessions.ts";
import { infoOf } from "../../src/checkouts/checkout.ts";
import type { Gateway } from "../../src/gateway.ts";
import { sessionNotFound } from "../../src/sessions/refusals.ts";
import { viewerOf } from "../../src/sessions/sharing/viewers.ts";
import type { SessionSummary, SessionTable } from "../../src/store/tables/sessions.ts";
import { changesSchema, checkoutSchema } from "./checkout-schemas.ts";
import { listedOwner, type Ownership } from "./ownership.ts";
import {
  filter,
  idParams,
  isoTime,
  noContent,
  pageSize,
  searchText,
  type TypedApp,
  unmetered,
} from "./schemas.ts";

export const sessionSchema = z.object({
  id: z.string(),
  user: z.string(),
  agent: z.string(),
  cwd: z.string(),
  title: z.string().nullable(),
  state: z.enum(["idle", "running", "interrupted"]),
  turns: z.int(),
  bytes: z.int().describe("What it counts for toward maxStorage"),
  createdAt: z.iso.datetime(),
  updatedAt: z.iso.datetime(),
  checkout: checkoutSchema.optional(),
});

const list = {
  summary: "Sessions, the most recently used first",
  description: "A user gets their own, and an admin everyone's.",
  querystring: z.strictObject({
    user: filter,
    shared: z.stringbool().optional().describe("Lists those that others share with the caller instead"),
    agent: filter,
    titleContains: searchText,
    userContains: searchText,
    cursor: filter,
    limit: pageSize(50, 1000),
  }),
  response: { 200: z.object({ sessions: z.array(sessionSchema), nextCursor: z.string().optional() }) },
};
const read = {
  summary: "One session",
  params: idParams,
  response: {
    200: sessionSchema.extend({
      pullRequest: changesSchema.shape.pullRequest,
      copiedTurns: z.int().optional().describe("In a copy, how many of the first turns are its source's"),
    }),
  },
};
const cancel = { summary: "Cancel the session's turn, if one runs", params: idParams, response: noContent };
const remove = { summary: "Delete a session and its log", params: idParams, response: noContent };

export function sessionRoutes(app: TypedApp, gateway: Gateway, ownership: Ownership): void {
  const { store, sessions } = gateway;

  app.get("/v2/sessions", { schema: list }, async ({ user, query: { user: named, shared, ...query } }) => {
    const owner = shared ? named : listedOwner(user, named);
    if (owner === false) return { sessions: [] };
    const sharedWith = shared ? viewerOf(gateway.config, user) : undefined;
    const page = await store.sessions.list({ ...query, owner, sharedWith });
    return { sessions: page.sessions.map(shown), nextCursor: page.nextCursor };
  });

  app.get("/v2/sessions/:id", { schema: read }, async (request) => {
    const { id, record } = await ownership.watchedSessionOf(request);
    return {
      ...(await storedSession(store.sessions, id)),
      pullRequest: record.checkout && (await store.pullRequests.latestOf(id)),
      copiedTurns: record.details.copiedTurns,
    };
  });

  app.post("/v2/sessions/:id/cancel", { schema: cancel, config: unmetered }, async (request, reply) => {
    const session = await ownership.sessionOf(request);
    session.cancel();
    ownership.auditIfAnothers(request.user, session.record, { action: "cancel" });
    return reply.code(204).send(null);
  });

  app.delete("/v2/sessions/:id", { schema: remove }, async (request, reply) => {
    const session = await ownership.sessionOf(request);
    await sessions.delete(session);
    // Nothing else can name it any more. No hidden prompt becomes a title.
    const title = session.record.title ?? undefined;
    ownership.auditIfAnothers(request.user, session.record, { action: "delete", title });
    return reply.code(204).send(null);
  });
}

/** The record in memory runs ahead of the log. */
export async function storedSession(table: SessionTable, id: string): Promise<Session> {
  const stored = await table.get(id);
  if (!stored) throw sessionNotFound();
  return shown(stored);
}

function shown(summary: SessionSummary): Session {
  const { owner, createdAt, updatedAt, checkout, checkoutBytes, ...rest } = summary;
  return {
    ...rest,
    user: owner,
    bytes: rest.bytes + (checkoutBytes ?? 0),
    checkout: checkout && infoOf(checkout),
    createdAt: isoTime(createdAt),
    updatedAt: isoTime(updatedAt),
  };
}
