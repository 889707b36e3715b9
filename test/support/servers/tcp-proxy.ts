import { once } from "node:events";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";

/**
 * A faulty network in front of `gateway.url`, until the test ends. It can stand in for the gateway in
 * `connect(proxy)`, and it outlives the gateway's restarts.
 */
export async function tcpProxy(gateway) {
  const pairs = new Set();
  let isStalled = false;
  let isRefusing = false;

  const server = createServer({ noDelay: true }, (near) => {
    if (isRefusing) return near.resetAndDestroy();
    const { hostname, port } = new URL(gateway.url);
    const far = connect({ host: hostname, port: Number(port), noDelay: true });
    const pair = { near, far };
    pairs.add(pair);
    near.on("error", () => far.destroy());
    far.on("error", () => reset(near));
    near.on("close", () => {
      pairs.delete(pair);
      far.destroy();
    });
    near.pipe(far);
    if (!isStalled) far.pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const proxy = {
    url: `http://127.0.0.1:${server.address().port}`,
    token: gateway.token,
    /** Resets every open socket, on both sides. New ones are accepted. */
    cut() {
      for (const { near, far } of pairs) {
        reset(near);
        reset(far);
      }
      pairs.clear();
    },
    /** Stops reading what the gateway sends, on new sockets too. Requests still reach it. */
    stall() {
      isStalled = true;
      for (const { near, far } of pairs) far.unpipe(near);
    },
    resume() {
      if (isStalled) for (const { near, far } of pairs) far.pipe(near);
      isStalled = false;
    },
    /** While true, new sockets are reset at once. Open ones go on. */
    refuse(value) {
      isRefusing = value;
    },
  };
  onTestFinished(() => {
    proxy.cut();
    server.close();
  });
  return proxy;
}

/** Only a socket that is open both ways can be reset. */
function reset(socket) {
  if (socket.readyState === "open" && !socket.destroyed) socket.resetAndDestroy();
  else socket.destroy();
}
