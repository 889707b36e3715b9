import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/**
 * An HTTP server on loopback until the test ends. Its default address is not in a worker's NO_PROXY, so the
 * worker takes it for another machine.
 */
export async function site(answer = (_request, response) => response.end("hello"), address = "127.0.0.2") {
  const requests = [];
  const sockets = new Set();
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    requests.push({ method, url, headers, body: await text(request).catch(() => "") });
    answer(request, response);
  });
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  await once(server.listen(await portAt(address), address), "listening");
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(close);
  const { port } = server.address();
  return {
    server,
    address,
    port,
    host: `${address}:${port}`,
    url: `http://${address}:${port}`,
    requests,
    sockets,
    close,
  };
}

/** A gateway's port is refused at every loopback address, so a server must not share its number with one. */
export async function portAt(address) {
  if (address === "127.0.0.1") return 0;
  const placeholder = createServer();
  await once(placeholder.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void placeholder.close());
  return placeholder.address().port;
}

/** What a client sends a proxy for one request through a tunnel. */
export const tunnelTo = (host) =>
  `CONNECT ${host} HTTP/1.1\r\nhost: ${host}\r\n\r\nGET /tunnel HTTP/1.0\r\n\r\n`;

/** What a client sends a proxy for one plain request. */
export const plainTo = (host, path = "/plain") => `GET http://${host}${path} HTTP/1.0\r\n\r\n`;
