import { z } from "zod";
import type { Gateway } from "../../src/gateway.ts";
import type { Ownership } from "./ownership.ts";
import { filter, idParams, type TypedApp } from "./schemas.ts";
import { sessionSchema, storedSession } from "./sessions.ts";

const ROUTE = "/v2/sessions/:id/viewers";
const MAX_VIEWERS = 200;

const viewers = z.strictObject({
  users: z
    .array(filter.unwrap())
    .max(MAX_VIEWERS)
    .describe('"*" is all who may use the session\'s repository'),
});

const read = { summary: "Who may watch a session", params: idParams, response: { 200: viewers } };
const replace = {
  summary: "Let these users, and no others, watch a session's conversation and changes",
  params: idParams,
  body: viewers,
  response: { 200: viewers },
};
const copy = {
  summary: "Go on with a session that you may see, in a copy of your own",
  params: idParams,
  response: { 200: sessionSchema },
};

export function sharingRoutes(app: TypedApp, { store, sessions }: Gateway, ownership: Ownership): void {
  app.get(ROUTE, { schema: read }, async (request) => ({
    users: await store.viewers.of((await ownership.sessionOf(request)).record.key),
  }));

  app.put(ROUTE, { schema: replace }, async (request) => ({
    users: await sessions.share(await ownership.ownSessionOf(request), request.body.users, request.user.name),
  }));

  app.post("/v2/sessions/:id/copy", { schema: copy }, async (request, reply) => {
    const signal = request.bearer.whileCallerStays(reply);
    const id = await sessions.copy(request.user, await ownership.watchedSessionOf(request), signal);
    return storedSession(store.sessions, id);
  });
}
