import type { FastifyRequest } from "fastify";
import { z } from "zod";
import { RUN_OUTCOMES, RUN_PHASES, RUN_STATUSES } from "../../client/runs.ts";
import { storedRunFields } from "../../src/config/run-schema.ts";
import { logIfFault, toRpcError } from "../../src/rpc/errors.ts";
import type { Runs } from "../../src/runs/runs.ts";
import { storedRunResult, whenBusy } from "../run-fields.ts";
import { traceContextOf } from "../trace-context.ts";
import { listedOwner, type Ownership } from "./ownership.ts";
import { RunEvents } from "./run-events.ts";
import {
  filter,
  idParams,
  noContent,
  pageSize,
  searchText,
  type TypedApp,
  time,
  unmetered,
} from "./schemas.ts";

export const run = z.object({
  id: z.string(),
  user: z.string(),
  title: z.string().optional().describe("The start of its prompt, for as long as its request is kept"),
  state: z.enum(["running", "done"]),
  phase: z.enum(RUN_PHASES).optional().describe("The earliest of its results' phases"),
  repository: z.string().optional(),
  schedule: z.string().optional().describe("The one that started it"),
  createdAt: z.iso.datetime(),
  startedAt: z.iso.datetime().optional().describe("When it first left the queue"),
  endedAt: z.iso.datetime().optional(),
  results: z.array(storedRunResult),
  callback: z.enum(["pending", "delivered", "failed"]).optional(),
});

const start = {
  summary: "Send one prompt to one agent or several",
  description: "With Accept: text/event-stream, the answer is a stream of events that ends in `done`.",
  headers: z.looseObject({
    prefer: z.string().optional().describe("`respond-async` gets a 202 at once, and the run goes on"),
    "idempotency-key": z
      .string()
      // The standard puts it in quotes, and most clients do not.
      .overwrite((key) => key.replace(/^"(.*)"$/, "$1"))
      .min(1)
      .max(255)
      .optional()
      .describe("The same key and body join the same run"),
  }),
  body: z.strictObject({
    ...storedRunFields,
    sessionId: z.string().optional().describe("Goes on with this session, and opens none"),
    whenBusy,
  }),
  response: { 200: run, 202: run },
};
const list = {
  summary: "Runs, the newest first",
  description:
    "A user gets their own, and an admin everyone's. Results lack their text, rejected, changes and output.",
  querystring: z.strictObject({
    user: filter,
    repository: filter,
    schedule: filter,
    status: z.enum(RUN_STATUSES).optional(),
    outcome: z
      .string()
      .transform((names) => names.split(","))
      .pipe(z.array(z.enum(RUN_OUTCOMES)).max(RUN_OUTCOMES.length))
      .optional()
      .describe(`That of any of its agents: any of ${RUN_OUTCOMES.join(", ")}, joined by commas`),
    titleContains: searchText,
    userContains: searchText,
    since: time,
    cursor: filter,
    limit: pageSize(50, 500),
  }),
  response: { 200: z.object({ runs: z.array(run), nextCursor: z.string().optional() }) },
};
const read = { summary: "A run, while it runs or after", params: idParams, response: { 200: run } };
const cancel = {
  summary: "Take a run from the queue, or cancel its turns",
  params: idParams,
  response: noContent,
};
const remove = {
  summary: "Delete a run that has ended. Its sessions stay",
  params: idParams,
  response: noContent,
};
const retry = {
  summary: "Queue a new run with the same request",
  description: "It has the agents that did not do well or, if all did, all of them.",
  params: idParams,
  response: { 202: run },
};

export function runRoutes(app: TypedApp, runs: Runs, ownership: Ownership): void {
  app.post("/v2/runs", { schema: start }, async (request, reply) => {
    const { user, headers } = request;
    const body = { ...request.body, traceContext: traceContextOf(headers) };
    const key = headers["idempotency-key"];
    if (prefersAsync(request)) {
      const accepted = await runs.read(user, await runs.submit(user, body, key));
      reply.headers({ location: `/v2/runs/${accepted.id}`, "preference-applied": "respond-async" });
      return reply.code(202).send(accepted);
    }

    const signal = request.bearer.whileCallerStays(reply);
    // With a key or a callback, the caller has another way to the results.
    const outlivesCaller = key !== undefined || body.callbackUrl !== undefined;
    const events = headers.accept?.includes("text/event-stream")
      ? new RunEvents(reply, outlivesCaller)
      : undefined;
    const startAndWait = async () => {
      const id = await runs.submit(user, body, key, {
        signal,
        mayLeave: outlivesCaller,
        progress: events?.progress,
      });
      void events?.emit("run", { id });
      const stopWatching = request.bearer.onRevoked(() => void runs.cancel(id).catch(logIfFault));
      return runs.whenDone(user, id, signal).finally(stopWatching);
    };
    if (!events) return startAndWait();
    await startAndWait().then(
      (done) => events.emit("done", done),
      (error: unknown) => events.emit("error", toRpcError(error)),
    );
    events.end();
  });

  app.get("/v2/runs", { schema: list }, async ({ user, query: { user: named, ...query } }) => {
    const owner = listedOwner(user, named);
    return owner === false ? { runs: [] } : runs.list({ ...query, owner });
  });

  app.get("/v2/runs/:id", { schema: read }, ({ user, params }) => runs.read(user, params.id));

  app.delete("/v2/runs/:id", { schema: remove }, async ({ user, params }, reply) => {
    const row = await runs.find(user, params.id);
    await runs.delete(row);
    ownership.auditIfAnothers(user, { owner: row.owner }, { action: "delete", run: row.id });
    return reply.code(204).send(null);
  });

  app.post("/v2/runs/:id/retry", { schema: retry }, async ({ user, params }, reply) => {
    const accepted = await runs.read(user, await runs.retry(user, params.id));
    return reply.code(202).header("location", `/v2/runs/${accepted.id}`).send(accepted);
  });

  app.post("/v2/runs/:id/cancel", { schema: cancel, config: unmetered }, async (request, reply) => {
    const { user, params } = request;
    const { id, owner } = await runs.find(user, params.id);
    await runs.cancel(id);
    ownership.auditIfAnothers(user, { owner }, { action: "cancel", run: id });
    return reply.code(204).send(null);
  });
}

function prefersAsync({ headers }: FastifyRequest): boolean {
  return /(^|,)\s*respond-async\s*([,;]|$)/i.test(String(headers.prefer));
}
