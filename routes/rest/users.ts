import type { FastifyRequest } from "fastify";
import { z } from "zod";
import type { Erased } from "../../client/users.ts";
import { clip } from "../../src/audit.ts";
import type { Gateway } from "../../src/gateway.ts";
import { viewerOf } from "../../src/sessions/sharing/viewers.ts";
import { askPeers, failuresIn, hopsOf } from "../cluster/peers.ts";
import { Problem } from "../problem.ts";
import { filter, type TypedApp, unmetered } from "./schemas.ts";

export const profileFields = {
  displayName: z.string().optional().describe("From the OIDC issuer. Anyone can choose any"),
  email: z.string().optional().describe("An address that the issuer has verified"),
};

const params = z.object({ name: filter.unwrap().min(1) });

const list = {
  summary: "The names and addresses of OIDC users",
  description:
    "An admin gets everyone's. A user gets their own, the admins', and those of the users with whom they share a session.",
  response: { 200: z.object({ users: z.array(z.object({ name: z.string(), ...profileFields })) }) },
};
const erase = {
  summary: "For an admin: erase a user's sessions, runs, tokens, homes and own workspace",
  description: "The audit and usage stay.",
  params,
  response: {
    200: z.object({
      sessions: z.int(),
      runs: z.int(),
      tokens: z.int(),
      removed: z.array(z.string()).describe("The folders that are gone"),
      kept: z.array(z.object({ path: z.string(), reason: z.string() })),
      hasConfigToken: z.boolean().describe("The config still lets them in"),
    }),
  },
};
const step = { hide: true, params: params.extend({ step: z.enum(["stop", "resume"]) }) };

export function userRoutes(app: TypedApp, gateway: Gateway): void {
  const { store, cluster, erasure } = gateway;
  const underWay = new Map<string, Promise<Erased>>();

  app.get("/v2/users", { schema: list }, async ({ user }) => ({
    users: await store.accounts.list(user.admin ? undefined : viewerOf(gateway.config, user)),
  }));

  app.delete("/v2/users/:name/data", { schema: erase }, async (request) => {
    const { user, params } = request;
    const { name } = params;
    if (!user.admin) throw new Problem(403, "Only an admin can erase a user. Use an admin's token.");
    if (name === user.name) throw new Problem(409, "You cannot erase yourself. Use another admin's token.");
    if (!(await erasure.knows(name))) throw await noSuchUser(name);
    const work = underWay.get(name) ?? eraseOnAllNodes(request, name).finally(() => underWay.delete(name));
    underWay.set(name, work);
    return work;
  });

  if (cluster) {
    app.delete("/v2/users/:name/data/:step", { schema: step, config: unmetered }, async (request) => {
      if (!request.user.admin || hopsOf(cluster, request) === 0)
        throw new Problem(403, "This route is for the cluster's nodes.");
      await erasure[request.params.step](request.params.name);
      return {};
    });
  }

  async function eraseOnAllNodes(request: FastifyRequest, name: string): Promise<Erased> {
    const onPeers = (step: string) =>
      askPeers(cluster, request, `/v2/users/${encodeURIComponent(name)}/data/${step}`);
    // A node may have joined since the last renewal.
    await cluster?.lease.renew();
    try {
      const [peers] = await Promise.all([onPeers("stop"), erasure.stop(name)]);
      const failed = failuresIn(peers);
      if (failed.length === 0) return await erasure.erase(name, request.user);
      const advice = "Nothing was erased, since their agents may still run there. Try again.";
      throw new Problem(503, [...failed, advice].join("\n"));
    } finally {
      erasure.resume(name);
      await onPeers("resume");
    }
  }

  /** A display name or an address may be several people's, so it only leads to a hint. */
  async function noSuchUser(name: string): Promise<Problem> {
    const alike = (await store.accounts.list()).filter((it) => [it.displayName, it.email].includes(name));
    const hint =
      alike.length > 0 ? `Did you mean ${alike.map((it) => it.name).join(" or ")}?` : "Check the name.";
    return new Problem(404, clip(`This gateway has had no user named ${JSON.stringify(name)}. ${hint}`));
  }
}
