import { z } from "zod";
import { AUDIT_EVENTS } from "../../client/audit.ts";
import type { Gateway } from "../../src/gateway.ts";
import { viewerOf } from "../../src/sessions/sharing/viewers.ts";
import { searchAudit } from "../../src/store/audit-search.ts";
import { listedOwner } from "./ownership.ts";
import { anyObject, filter, isoTime, pageSize, searchText, type TypedApp, time } from "./schemas.ts";

const querystring = z.strictObject({
  user: filter,
  userContains: searchText,
  byContains: searchText,
  hostContains: searchText,
  commandContains: searchText,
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
      sessionDeleted: z.literal(true).optional(),
      event: z.string().describe(AUDIT_EVENTS.join(", ")),
      decision: z.string().describe("allow, deny, ask or cancelled"),
      by: z
        .string()
        .describe("policy, timeout, cancel, interruption, unattended, reload, or the user who acted"),
      rule: z.string(),
      answer: z.enum(["once", "always"]).optional(),
      subject: anyObject,
    }),
  ),
  nextCursor: z.string().optional().describe("A search can give one with few records, or none"),
});

const schema = {
  summary: "Decisions on sensitive operations, newest first",
  description: "A user gets their own records, and an admin everyone's.",
  querystring,
  response: { 200: page },
};

export function auditRoutes(app: TypedApp, gateway: Gateway): void {
  const { store } = gateway;
  app.get("/v2/audit", { schema }, async ({ user, query }) => {
    const owner = listedOwner(user, query.user);
    if (owner === false) return { records: [] };
    const viewer = user.admin ? undefined : viewerOf(gateway.config, user);
    const people = query.byContains ? await store.accounts.list(viewer) : [];
    const { records, nextCursor } = await searchAudit(store.audit, { ...query, user: owner }, people);
    const existing = new Set(
      await store.sessions.existing(records.flatMap(({ sessionId }) => sessionId ?? [])),
    );
    return {
      records: records.map((record) => ({
        ...record,
        at: isoTime(record.at),
        sessionDeleted: record.sessionId && !existing.has(record.sessionId) ? (true as const) : undefined,
      })),
      nextCursor: nextCursor?.toString(),
    };
  });
}
