import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { onTestFinished } from "vitest";

/**
 * Takes a gateway's callbacks on loopback, until the test ends. It answers with each of `statuses` in turn,
 * and then with 204. A status can be a function that gives `[status, headers]`.
 * A `payload` is there only if the published verifier accepts its signature.
 */
export async function receiver(...statuses) {
  const secret = `whsec_${randomBytes(32).toString("base64")}`;
  const calls = [];
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const call = { path: request.url, id: request.headers["webhook-id"], body };
    try {
      call.payload = new Webhook(secret).verify(body, request.headers);
    } catch (error) {
      call.error = error.message;
    }
    calls.push(call);
    const status = statuses.shift() ?? 204;
    if (typeof status === "function") response.writeHead(...status()).end();
    else if (status !== "never") response.writeHead(status, { location: "/hooks/moved" }).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}/hooks`;
  return { url, calls, config: { callbacks: { urls: [url], secret } } };
}
