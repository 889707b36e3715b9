import type { Readable } from "node:stream";
import { z } from "zod";
import { isFromForge } from "../src/forges/signature.ts";
import type { Gateway } from "../src/gateway.ts";
import { Problem } from "./problem.ts";
import type { TypedApp } from "./rest/schemas.ts";

const schema = {
  summary: "A forge's webhook, which makes the repository's next poll happen now",
  description:
    "It needs no token, and must be signed with the repository's forge.webhookSecret. Its content is not read.",
  params: z.object({ repository: z.string() }),
  response: { 202: z.null().describe("The poll is due") },
};

export async function hookRoutes(app: TypedApp, { gateway }: { gateway: Gateway }): Promise<void> {
  // The body goes through the signature's hash as it comes, so a stranger's takes no memory.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", (_request, body, done) => done(null, body));

  app.post("/v2/hooks/:repository", { schema, config: { public: true } }, async (request, reply) => {
    const { repository } = request.params;
    const forge = gateway.config.repositories[repository]?.forge;
    // The same for every cause, so that a stranger learns no repository's name.
    if (
      !forge ||
      !(await isFromForge(forge, request.headers, (request.body as Readable | undefined) ?? request.raw))
    )
      throw new Problem(
        401,
        "Sign the webhook with the repository's forge.webhookSecret, and check the name in its URL.",
      );
    await gateway.polls.pollSoon(repository);
    return reply.code(202).send(null);
  });
}
