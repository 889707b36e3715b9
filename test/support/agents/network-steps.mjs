// What the scripted agent does on the network.
import { once } from "node:events";
import { connect } from "node:net";

function toProxy(text) {
  const { hostname, port } = new URL(process.env.HTTPS_PROXY);
  const socket = connect(Number(port), hostname).on("error", () => {});
  socket.write(text);
  return socket;
}

const closed = (socket) => new Promise((resolve) => socket.once("close", resolve));

/** Sends each text to the proxy, all at once, and gives all that came back on each connection. */
export function throughProxy(texts) {
  return Promise.all(
    texts.map(toProxy).map(async (socket) => {
      let answer = "";
      await closed(socket.on("data", (chunk) => (answer += chunk)));
      return answer;
    }),
  );
}

/** Opens so many connections to the proxy and leaves them open. Counts them by the status of their answers. */
export async function holdOpen(text, count) {
  const statuses = {};
  for (let opened = 0; opened < count; opened++) {
    const socket = toProxy(text);
    const head = await new Promise((resolve) => socket.once("data", resolve).once("close", resolve));
    const status = String(head).split(" ")[1];
    statuses[status] = (statuses[status] ?? 0) + 1;
  }
  return statuses;
}

/** Connects with no proxy, and gives "connected" or the error's code. */
export async function direct(host, port) {
  const socket = connect(port, host);
  const outcome = await once(socket, "connect").then(
    () => "connected",
    ({ code }) => code,
  );
  socket.destroy();
  return outcome;
}
