import { z } from "zod";
import type { Approvals } from "../../src/sessions/approvals.ts";
import { anyObject, idParams, isoTime, noContent, type TypedApp, unmetered } from "./schemas.ts";

const approval = z.object({
  id: z.string(),
  sessionId: z.string(),
  user: z.string(),
  agent: z.string(),
  askedAt: z.iso.datetime(),
  toolCall: anyObject.describe("As in ACP's session/request_permission"),
  options: z.array(anyObject).describe("Each has an optionId, a name and a kind"),
});

const list = {
  summary: "The permission requests that wait, oldest first",
  description: "A user gets their own, and an admin everyone's.",
  response: { 200: z.object({ approvals: z.array(approval) }) },
};
const answer = {
  summary: "Answer a permission request. The first answer wins",
  params: idParams,
  body: z.strictObject({ optionId: z.string() }),
  response: noContent,
};

export function approvalRoutes(app: TypedApp, approvals: Approvals): void {
  app.get("/v2/approvals", { schema: list, config: unmetered }, async ({ user }) => ({
    approvals: (await approvals.list(user)).map((waiting) => ({
      ...waiting,
      askedAt: isoTime(waiting.askedAt),
    })),
  }));

  app.post(
    "/v2/approvals/:id",
    { schema: answer, config: unmetered },
    async ({ user, params, body }, reply) => {
      await approvals.answer(user, params.id, body.optionId);
      return reply.code(204).send(null);
    },
  );
}
