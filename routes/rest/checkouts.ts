import type { FastifyReply } from "fastify";
import { z } from "zod";
import { branchNamed } from "../../src/checkouts/repositories.ts";
import { repositoriesOf } from "../../src/config/repository-schema.ts";
import type { Gateway } from "../../src/gateway.ts";
import { logIfFault } from "../../src/rpc/errors.ts";
import { checkoutOf, push, settle, undo, verify } from "../../src/sessions/files/checkout-actions.ts";
import { changedFiles, changesSchema, pullRequestSchema, verifiedSchema } from "./checkout-schemas.ts";
import type { Ownership } from "./ownership.ts";
import { idParams, type TypedApp } from "./schemas.ts";

const PATCH = "text/x-diff";

const repositories = {
  summary: "The repositories that the caller may check out",
  response: {
    200: z.object({
      repositories: z.array(
        z.object({
          name: z.string(),
          setup: z.boolean(),
          verify: z.boolean(),
          pushBranches: z.array(z.string()),
          forge: z.string().optional().describe("Its type, if it has one"),
        }),
      ),
    }),
  },
};
const changes = {
  summary: "What has changed in a session's checkout",
  description: `With Accept: ${PATCH}, a patch that git apply takes.`,
  params: idParams,
  querystring: z.strictObject({
    turn: z.coerce.number().int().optional().describe("Default: the whole task, as a push would publish it"),
    branch: z.string().optional().describe("Where that push would go. Default: the checkout's branch"),
    path: z.string().optional().describe("Only this file"),
  }),
  response: {
    200: changesSchema,
  },
};
const undoing = {
  summary: "Take back what the turns from this one on did to a checkout",
  params: idParams,
  body: z
    .strictObject({
      turn: z.int().optional().describe("Default: the last"),
      redo: z.boolean().optional().describe("Takes back the last undo"),
    })
    .refine(({ turn, redo }) => !redo || turn === undefined, "send either turn or redo")
    .nullish(),
  response: {
    200: z.object({
      turn: z.int(),
      files: changedFiles,
      clashes: z.array(z.string()).optional().describe("What was changed again later, and stays as it is"),
    }),
  },
};
const verifying = {
  summary: "Run the repository's verify in a checkout",
  params: idParams,
  response: {
    200: z.object({ verify: verifiedSchema.optional().describe("Absent if the repository has none") }),
  },
};
const someText = (most: number) =>
  z
    .string()
    .max(most)
    .refine((text) => text.trim() !== "" && !text.includes("\0"), "write some text, with no NUL");
const pushFields = {
  branch: z.string().optional().describe("Default: the last that was pushed to, or else the checkout's own"),
  tree: z.string().optional().describe("That of the reviewed changes. No other files are pushed"),
  leaveOut: z.boolean().optional().describe("Pushes even though some of the work is left out"),
};
const pushing = {
  summary: "Commit what is left in a checkout, and push it",
  params: idParams,
  body: z
    .strictObject({
      ...pushFields,
      message: someText(65_536).optional().describe("Default: the session's title"),
    })
    .nullish(),
  response: { 200: z.object({ branch: z.string(), commit: z.string() }) },
};
const proposing = {
  summary: "Push a checkout, and open its pull request or update it",
  params: idParams,
  body: z
    .strictObject({
      ...pushFields,
      title: someText(240)
        .regex(/^.*$/, "write one line")
        .optional()
        .describe("Default: as it is, or else the session's"),
      body: z
        .string()
        .max(50_000)
        .optional()
        .describe("Above the receipt. Default: as it is, or else the agent's last message"),
      draft: z.boolean().optional().describe("Default: as it is, or else false"),
    })
    .nullish(),
  response: { 200: pullRequestSchema },
};

export function checkoutRoutes(app: TypedApp, gateway: Gateway, ownership: Ownership): void {
  app.get("/v2/repositories", { schema: repositories }, async ({ user }) => ({
    repositories: repositoriesOf(gateway.config, user).map(
      ({ name, setup, verify, pushBranches, forge }) => ({
        name,
        setup: Boolean(setup),
        verify: Boolean(verify),
        pushBranches,
        forge: forge?.type,
      }),
    ),
  }));

  app.get("/v2/sessions/:id/changes", { schema: changes }, async (request, reply) => {
    const reviewer = { user: request.user.name, signal: request.bearer.whileCallerStays(reply) };
    const session = await ownership.watchedSessionOf(request);
    const checkout = checkoutOf(session);
    const { turn, path } = request.query;
    const branch = branchNamed(request.query.branch);
    // Where that fails, the files are shown as they are.
    await settle(session).catch(logIfFault);
    reply.header("vary", [reply.getHeader("vary") ?? [], "accept"].flat().join(", "));
    if (request.headers.accept?.includes(PATCH)) {
      const patch = await checkout.patch({ turn, path, branch }, reviewer);
      return (reply as FastifyReply).type(PATCH).send(patch);
    }
    const found = await (turn === undefined
      ? checkout.changes(branch, reviewer)
      : checkout.changesOfTurn(turn, reviewer));
    return path === undefined ? found : { ...found, files: found.files.filter((file) => file.path === path) };
  });

  app.post("/v2/sessions/:id/undo", { schema: undoing }, async (request) =>
    undo(await ownership.ownSessionOf(request), request.body ?? {}),
  );

  app.post("/v2/sessions/:id/verify", { schema: verifying }, async (request, reply) => {
    const signal = request.bearer.whileCallerStays(reply);
    return { verify: await verify(await ownership.ownSessionOf(request), signal) };
  });

  app.post("/v2/sessions/:id/push", { schema: pushing }, async (request) =>
    push(await ownership.ownSessionOf(request), request.body ?? {}),
  );

  app.post("/v2/sessions/:id/pull-request", { schema: proposing }, async (request) =>
    gateway.pullRequests.propose(await ownership.ownSessionOf(request), request.body ?? {}),
  );
}
