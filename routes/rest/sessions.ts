import { z } from "zod";
import type { Gateway } from "../../src/gateway.ts";
import { parentIdOf } from "../../src/sessions/child-ids.ts";
import { sessionNotFound } from "../../src/sessions/refusals.ts";
import type { Session } from "../../src/sessions/session.ts";
import type { SessionSummary } from "../../src/store/sessions.ts";
import type { User } from "../../src/users/user.ts";
import { filter, idParams, isoTime, noContent, pageSize, type TypedApp } from "./schemas.ts";

const session = z.object({
  id: z.string(),
  user: z.string(),
  agent: z.string(),
  cwd: z.string(),
  title: z.string().nullable(),
  state: z.enum(["idle", "running", "interrupted"]),
  turns: z.int(),
  createdAt: z.iso.datetime(),
  updatedAt: z.iso.datetime(),
});

const list = {
  summary: "Sessions, the most recently used first",
  description: "A user gets their own, and an admin everyone's.",
  querystring: z.strictObject({ user: filter, agent: filter, cursor: filter, limit: pageSize(50, 1000) }),
  response: { 200: z.object({ sessions: z.array(session), nextCursor: z.string().optional() }) },
};
const read = { summary: "One session", params: idParams, response: { 200: session } };
const cancel = { summary: "Cancel the session's turn, if one runs", params: idParams, response: noContent };
const remove = { summary: "Delete a session and its log", params: idParams, response: noContent };

export function sessionRoutes(app: TypedApp, gateway: Gateway): void {
  app.get("/v2/sessions", { schema: list }, async ({ user, query: { user: named, ...query } }) => {
    const owner = named ?? (user.admin ? undefined : user.name);
    if (!user.admin && owner !== user.name) return { sessions: [] };
    const { sessions, nextCursor } = await gateway.store.sessions.list({ ...query, owner });
    return { sessions: sessions.map(shown), nextCursor };
  });

  app.get("/v2/sessions/:id", { schema: read }, async (request) => {
    // The record in memory runs ahead of the log.
    const stored = await gateway.store.sessions.get((await sessionOf(gateway, request)).id);
    if (!stored) throw sessionNotFound();
    return shown(stored);
  });

  app.post(
    "/v2/sessions/:id/cancel",
    { schema: cancel, config: { unmetered: true } },
    async (request, reply) => {
      await (await sessionOf(gateway, request)).cancel();
      return reply.code(204).send(null);
    },
  );

  app.delete("/v2/sessions/:id", { schema: remove }, async (request, reply) => {
    await gateway.sessions.delete(await sessionOf(gateway, request));
    return reply.code(204).send(null);
  });
}

/** The user's own session or, for an admin, anyone's. A child's id must not stand for its parent. */
export function sessionOf(
  gateway: Gateway,
  { user, params }: { user: User; params: { id: string } },
): Promise<Session> {
  if (parentIdOf(params.id) !== params.id) throw sessionNotFound();
  return gateway.sessions.open(user, params.id, { asAdmin: true });
}

function shown({ owner, createdAt, updatedAt, ...rest }: SessionSummary): z.input<typeof session> {
  return { ...rest, user: owner, createdAt: isoTime(createdAt), updatedAt: isoTime(updatedAt) };
}
