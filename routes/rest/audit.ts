import { z } from "zod";
import type { Gateway } from "../../src/gateway.ts";
import { anyObject, filter, isoTime, pageSize, type TypedApp } from "./schemas.ts";

const time = z.union(
  [z.iso.datetime({ offset: true }), z.iso.date()],
  "write an ISO time, such as 2030-01-31T09:00:00Z",
);

const querystring = z.strictObject({
  user: filter,
  agent: filter,
  sessionId: filter,
  event: filter,
  decision: filter,
  since: time.optional(),
  until: time.optional(),
  limit: pageSize(100, 1000),
  cursor: z
    .string()
    .regex(/^\d{1,15}$/, "pass the nextCursor of the page before")
    .optional(),
});

const page = z.object({
  records: z.array(
    z.object({
      at: z.iso.datetime(),
      user: z.string().describe("Empty for failed sign-ins"),
      agent: z.string().optional(),
      sessionId: z.string().optional(),
      event: z.string().describe("permission, path, mode, command, mcp, sign_in or hidden_prompt"),
      decision: z.string().describe("allow, deny, ask or cancelled"),
      by: z.string().describe("policy, timeout, cancel, unattended, or the user who answered"),
      rule: z.string(),
      subject: anyObject,
    }),
  ),
  nextCursor: z.string().optional(),
});

const schema = {
  summary: "Decisions on sensitive operations, newest first",
  description: "A user gets their own records, and an admin everyone's.",
  querystring,
  response: { 200: page },
};

export function auditRoutes(app: TypedApp, gateway: Gateway): void {
  app.get("/v2/audit", { schema }, async ({ user, query }) => {
    const owner = query.user ?? (user.admin ? undefined : user.name);
    if (!user.admin && owner !== user.name) return { records: [] };
    const { records, nextCursor } = await gateway.store.audit.list({
      ...query,
      user: owner,
      since: query.since === undefined ? undefined : Date.parse(query.since),
      until: query.until === undefined ? undefined : Date.parse(query.until),
      cursor: query.cursor === undefined ? undefined : Number(query.cursor),
    });
    return {
      records: records.map((record) => ({ ...record, at: isoTime(record.at) })),
      nextCursor: nextCursor?.toString(),
    };
  });
}
