import type { FastifyReply } from "fastify";
import { z } from "zod";
import type { Gateway } from "../../src/gateway.ts";
import { toRpcError } from "../../src/rpc/errors.ts";
import { Deferred } from "../../src/rpc/waiting.ts";
import { run } from "../../src/runs/run.ts";
import { whileCallerStays } from "../revocation.ts";
import { EventStream } from "../rpc/event-stream.ts";
import { agents, taskFields, turnResult } from "../run-fields.ts";
import type { TypedApp } from "./schemas.ts";

const schema = {
  summary: "Send one prompt to one agent or several",
  description: "With Accept: text/event-stream, the answer is `update` and `result` events, then `done`.",
  body: z.strictObject({
    agents: agents.optional().describe("Default: the default agent"),
    prompt: z.union(
      [z.string().min(1), z.array(z.looseObject({ type: z.string() })).min(1)],
      "give text, or a list of ACP content blocks",
    ),
    ...taskFields,
  }),
  response: { 200: z.object({ results: z.array(turnResult) }) },
};

export function runRoutes(app: TypedApp, gateway: Gateway): void {
  app.post("/v2/runs", { schema }, async (request, reply) => {
    const signal = whileCallerStays(gateway, request, reply);
    const { user, body, headers } = request;
    if (!headers.accept?.includes("text/event-stream"))
      return { results: await Promise.all(run(gateway, user, body, () => ({ signal }))) };

    const progress = new Progress(reply);
    try {
      const results = run(gateway, user, body, (index) => ({
        signal,
        onUpdate: (update, { agent, sessionId }) =>
          progress.send("update", { index, agent, sessionId, update }),
      }));
      const told = results.map(async (result, index) =>
        progress.send("result", { index, ...(await result) }),
      );
      await Promise.all(told);
      await progress.send("done", { results: await Promise.all(results) });
    } catch (error) {
      await progress.send("error", toRpcError(error));
    }
    progress.end();
  });
}

class Progress {
  private readonly stream: EventStream;
  private room?: Deferred;

  constructor(reply: FastifyReply) {
    this.stream = new EventStream(reply);
    const makeRoom = () => {
      this.room?.resolve();
      this.room = undefined;
    };
    this.stream.response.on("drain", makeRoom).on("close", makeRoom);
  }

  /** Gives a promise while the caller is behind. */
  send(event: string, data: object): Promise<void> | undefined {
    if (this.stream.response.closed || this.stream.send(`event: ${event}\ndata: ${JSON.stringify(data)}\n\n`))
      return undefined;
    this.room ??= new Deferred();
    return this.room.promise;
  }

  end(): void {
    this.stream.end();
  }
}
