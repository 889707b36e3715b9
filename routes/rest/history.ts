import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { z } from "zod";
import { forViewer, render } from "../../src/sessions/log/entries.ts";
import type { Store } from "../../src/store/store.ts";
import type { LogTable, TurnRow } from "../../src/store/tables/log.ts";
import type { Share } from "../../src/users/shares.ts";
import type { Ownership } from "./ownership.ts";
import { anyObject, idParams, pageSize, type TypedApp } from "./schemas.ts";

const turns = {
  summary: "A session's history, a page of turns at a time, oldest first",
  params: idParams,
  querystring: z.strictObject({
    limit: pageSize(20, 1000),
    before: z.coerce.number().int().min(1).optional().describe("A turn's number. Default: past the last"),
  }),
  response: {
    200: z.object({
      turns: z.array(
        z.object({ turn: z.int(), messages: z.array(z.object({ method: z.string(), params: anyObject })) }),
      ),
      before: z.int().optional().describe("Asks for the next older page. Absent on the oldest"),
    }),
  },
};
const trace = {
  summary: "The raw JSON-RPC to and from the agent, as JSON Lines",
  description:
    "Empty unless the agent's config has trace: true. A line with `gap` stands where messages are missing.",
  params: idParams,
};

/** Both answers are streamed, since one turn can be larger than memory. */
export function historyRoutes(app: TypedApp, { log, traces }: Store, ownership: Ownership): void {
  app.get("/v2/sessions/:id/turns", { schema: turns }, async (request, reply) => {
    const { user } = request;
    const { key, head, owner, turns: count } = (await ownership.watchedSessionOf(request)).record;
    const { limit, before = count + 1 } = request.query;
    const end = Math.min(before, count + 1);
    const rows = await log.turns(key, Math.max(1, end - limit), end);
    const committed = rows.filter(({ firstSeq }) => firstSeq <= head);
    const isViewer = owner !== user.name && !user.admin;
    return stream(reply, "application/json", pageText(log, { key, head, isViewer }, committed, end));
  });

  app.get("/v2/sessions/:id/trace", { schema: trace }, async (request, reply) => {
    const { key } = (await ownership.sessionOf(request)).record;
    await traces.flushed();
    return stream(reply, "application/jsonl", traces.lines(key));
  });
}

/** What an agent says between turns goes with the turn before, so `rows` may end with turn `end`. */
async function* pageText(
  log: LogTable,
  { key, head, isViewer }: { key: number; head: number; isViewer: boolean },
  rows: TurnRow[],
  end: number,
): AsyncGenerator<string> {
  yield '{"turns":[';
  for (const [index, { turn, firstSeq }] of rows.entries()) {
    if (turn === end) break;
    yield `${index > 0 ? "," : ""}{"turn":${turn},"messages":[`;
    let comma = "";
    const lastSeq = (rows[index + 1]?.firstSeq ?? head + 1) - 1;
    for await (const { seq, entries } of log.pages(key, turn === 1 ? 1 : firstSeq, lastSeq)) {
      const shown = isViewer ? entries.map(forViewer) : entries;
      const messages = shown.flatMap((entry, at) => render(entry, seq + at, { extended: true }) ?? []);
      if (messages.length === 0) continue;
      yield comma + messages.join();
      comma = ",";
    }
    yield "]}";
  }
  const first = rows[0]?.turn ?? 1;
  yield first > 1 ? `],"before":${first}}` : "]}";
}

function stream(reply: FastifyReply, type: string, text: AsyncIterator<string, void>): FastifyReply {
  const parts = metered(text, reply.request.share);
  return reply.type(`${type}; charset=utf-8`).send(Readable.from(parts, { objectMode: false }));
}

/** A part stays in memory until the caller has read it, which is when the next is asked for. */
async function* metered(
  parts: AsyncIterator<string, void>,
  { outgoing, pacer }: Share,
): AsyncGenerator<string> {
  using held = outgoing.reserve();
  for (;;) {
    const { done, value } = await pacer.read(
      () => parts.next(),
      (part) => (part.done ? 0 : part.value.length),
    );
    if (done) return;
    if (!held.resize(Math.max(held.bytes, value.length))) throw outgoing.refusal();
    yield value;
  }
}
