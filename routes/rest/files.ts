import { Readable } from "node:stream";
import { z } from "zod";
import { readPath, writePath } from "../../src/sessions/files/files.ts";
import type { Ownership } from "./ownership.ts";
import { idParams, noContent, type TypedApp } from "./schemas.ts";

const ROUTE = "/v2/sessions/:id/files/*";

const params = idParams.extend({ "*": z.string().describe("A path from the session's cwd") });

const read = {
  summary: "Read a file, or list a folder",
  description: "A file comes as application/octet-stream, and a folder as JSON.",
  params,
};
const write = {
  summary: "Write a file",
  description: "The body is its content.",
  params,
  headers: z.looseObject({
    "if-none-match": z.string().optional().describe("`*` replaces no file, and gets 412 instead"),
  }),
  response: noContent,
};

export function fileRoutes(app: TypedApp, ownership: Ownership): void {
  app.get(ROUTE, { schema: read }, async (request, reply) => {
    const found = await readPath(await ownership.sessionOf(request), request.params["*"]);
    if (!(found instanceof Readable)) return found;
    // An agent wrote it, so a browser must not take it for a page of the gateway's.
    const headers = { "content-disposition": "attachment", "x-content-type-options": "nosniff" };
    return reply.type("application/octet-stream").headers(headers).send(found);
  });

  app.register(async (scope: TypedApp) => {
    scope.removeAllContentTypeParsers();
    scope.addContentTypeParser("*", { parseAs: "buffer" }, async (_request: unknown, body: Buffer) => body);
    scope.put(ROUTE, { schema: write }, async (request, reply) => {
      const content = (request.body as Buffer | undefined) ?? Buffer.alloc(0);
      const replaces = request.headers["if-none-match"] !== "*";
      await writePath(await ownership.ownSessionOf(request), {
        named: request.params["*"],
        content,
        replaces,
      });
      return reply.code(204).send(null);
    });
  });
}
