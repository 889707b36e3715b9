import type { FastifyInstance } from "fastify";
import { z } from "zod";
import type { Gateway } from "../src/gateway.ts";
import type { Reloaded, Reloads } from "../src/reloads.ts";
import { messageOf } from "../src/rpc/errors.ts";
import { readBodies } from "./bodies.ts";
import { askPeers, failuresIn } from "./cluster/peers.ts";
import { Problem } from "./problem.ts";
import { isoTime } from "./rest/schemas.ts";

const OLD_CONFIG_STAYS = "The old config stays in force, so a user whom you removed still has access.";

const reloaded = z.object({
  nodes: z.int().describe("How many nodes have read it"),
  users: z.array(z.object({ user: z.string(), change: z.string() })),
  warnings: z.array(z.string()),
});
const failures = z.object({
  failures: z.array(z.object({ at: z.iso.datetime(), reason: z.string(), node: z.string().optional() })),
});

const reload = {
  summary: "For an admin: read the config again, on every node. 422 says why it cannot be used",
  response: { 200: reloaded },
};
const status = { summary: "For an admin: the nodes whose latest reload failed", response: { 200: failures } };

export async function reloadRoutes(
  app: FastifyInstance,
  { gateway: { cluster }, reloads }: { gateway: Gateway; reloads: Reloads },
): Promise<void> {
  readBodies(app);
  app.addHook("onRequest", async ({ user }) => {
    if (!user.admin) throw new Problem(403, "Reloads are for admins. Use an admin's token.");
  });

  app.post("/v2/reload", { schema: reload }, async (request) => {
    const asked = askPeers<Reloaded>(cluster, request);
    const own = await reloads.run(request.user.name).catch(messageOf);
    const peers = await asked;
    const failed = failuresIn(peers);
    const nodes = peers.length + 1;
    if (typeof own === "string") failed.unshift(`${own}\n${OLD_CONFIG_STAYS}`);
    else if (failed.length === 0) return { nodes, ...own };
    if (nodes > 1) failed.push(`${nodes - failed.length} of ${nodes} nodes have reloaded.`);
    throw new Problem(422, failed.join("\n"));
  });

  app.get("/v2/reload", { schema: status }, async (request) => {
    const own = reloads.failure ? [{ ...reloads.failure, at: isoTime(reloads.failure.at) }] : [];
    const elsewhere = (await askPeers<z.infer<typeof failures>>(cluster, request)).flatMap(
      ({ node, ...answer }) =>
        "body" in answer ? answer.body.failures.map((failure) => ({ ...failure, node })) : [],
    );
    return { failures: [...own, ...elsewhere] };
  });
}
