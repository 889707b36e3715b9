import { z } from "zod";
import type { AuditTable } from "../../src/store/tables/audit.ts";
import { listedOwner } from "./ownership.ts";
import { anyObject, filter, isoTime, pageSize, searchText, type TypedApp, time } from "./schemas.ts";

const querystring = z.strictObject({
  user: filter,
  userContains: searchText,
  agent: filter,
  sessionId: filter,
  event: filter,
  decision: filter,
  since: time,
  until: time,
  limit: pageSize(100, 1000),
  cursor: z
    .string()
    .regex(/^\d{1,15}$/, "pass the nextCursor of the page before")
    .transform(Number)
    .optional(),
});

const page = z.object({
  records: z.array(
    z.object({
      at: z.iso.datetime(),
      user: z.string().describe("Empty for failed sign-ins"),
      agent: z.string().optional(),
      sessionId: z.string().optional(),
      event: z.string().describe("Such as permission, network, push or sign_in"),
      decision: z.string().describe("allow, deny, ask or cancelled"),
      by: z.string().describe("policy, timeout, cancel, unattended, reload, or the user who acted"),
      rule: z.string(),
      answer: z.enum(["once", "always"]).optional(),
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

export function auditRoutes(app: TypedApp, table: AuditTable): void {
  app.get("/v2/audit", { schema }, async ({ user, query }) => {
    const owner = listedOwner(user, query.user);
    if (owner === false) return { records: [] };
    const { records, nextCursor } = await table.list({ ...query, user: owner });
    return {
      records: records.map((record) => ({ ...record, at: isoTime(record.at) })),
      nextCursor: nextCursor?.toString(),
    };
  });
}
