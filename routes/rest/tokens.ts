import { z } from "zod";
import { DAY } from "../../client/durations.ts";
import type { Token } from "../../client/tokens.ts";
import { duration } from "../../src/config/values.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import type { TokenRecord } from "../../src/store/tables/tokens.ts";
import type { Access } from "../../src/tokens/credentials.ts";
import { MAX_TOKENS, newToken } from "../../src/tokens/stored-tokens.ts";
import { Problem } from "../problem.ts";
import { listedOwner } from "./ownership.ts";
import { filter, idParams, isoTime, noContent, type TypedApp, unmetered } from "./schemas.ts";

const token = z.object({
  id: z.string(),
  name: z.string(),
  user: z.string(),
  kind: z.enum(["personal", "console"]).describe("A console token is a browser's sign-in by redirect"),
  createdAt: z.iso.datetime(),
  expiresAt: z.iso.datetime(),
  lastUsedAt: z.iso.datetime().nullable().describe("To the minute"),
  current: z.boolean().describe("The request was made with this token"),
});

const create = {
  summary: "Make a personal token, which acts as its owner",
  body: z.strictObject({
    name: z
      .string()
      .trim()
      .regex(/^[^\p{Cc}\p{Cs}]{1,100}$/u, "write one line of 1 to 100 characters"),
    expiresIn: duration
      .refine((ms) => ms >= 1000 && ms <= 366 * DAY, "write a time from 1s to 366d")
      .prefault("90d")
      .describe("Such as 12h or 30d"),
  }),
  response: { 201: token.extend({ token: z.string().describe("Shown only this once") }) },
};
const list = {
  summary: "The tokens that have not expired, newest first",
  description: "A user gets their own, and an admin everyone's.",
  querystring: z.strictObject({ user: filter }),
  response: { 200: z.object({ tokens: z.array(token) }) },
};
const revoke = { summary: "Revoke a token, and end its open streams", params: idParams, response: noContent };

export function tokenRoutes(app: TypedApp, gateway: Gateway): void {
  const { store, credentials } = gateway;

  app.post("/v2/tokens", { schema: create }, async ({ user, bearer, body }, reply) => {
    const { access } = bearer;
    if (gateway.users.open)
      throw new Problem(
        409,
        "This gateway lets everyone in, so a token would mean nothing. Set up auth first.",
      );
    if (access.source === "personal")
      throw new Refusal(
        "policy_denied",
        "A personal token cannot make tokens. Sign in to the console for one.",
      );
    const secret = newToken("personal");
    const record = await credentials.stored.add(secret, {
      kind: "personal",
      owner: user.name,
      name: body.name,
      expiresAt: Date.now() + body.expiresIn,
      groups: access.identity?.groups ?? [],
      confirmedAt: access.identity?.confirmedAt ?? Date.now(),
    });
    if (!record)
      throw new Refusal("quota_exceeded", `You have ${MAX_TOKENS.personal} tokens. Revoke some first.`);
    reply.code(201).header("cache-control", "no-store");
    return { ...shown(record, access), token: secret };
  });

  app.get("/v2/tokens", { schema: list }, async ({ user, bearer, query }) => {
    const owner = listedOwner(user, query.user);
    const records = owner === false ? [] : await store.tokens.list(owner);
    return { tokens: records.map((record) => shown(record, bearer.access)) };
  });

  // Whoever uses a stolen token could otherwise spend the requests that its owner needs to revoke it.
  app.delete("/v2/tokens/:id", { schema: revoke, config: unmetered }, async (request, reply) => {
    const { user, params } = request;
    const record = /^\w+$/.test(params.id) ? await store.tokens.find("id", params.id) : undefined;
    if (!record || !(user.admin || record.owner === user.name))
      throw new Problem(404, "You have no token with this id. List your tokens to see their ids.");
    await credentials.stored.revoke(record, user.name);
    return reply.code(204).send(null);
  });
}

function shown(record: TokenRecord, { tokenId }: Access): Token {
  const { id, name, owner, kind, createdAt, expiresAt, lastUsedAt } = record;
  return {
    id,
    name,
    user: owner,
    kind,
    createdAt: isoTime(createdAt),
    expiresAt: isoTime(expiresAt),
    lastUsedAt: lastUsedAt === null ? null : isoTime(lastUsedAt),
    current: id === tokenId,
  };
}
