import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { setImmediate, setTimeout } from "node:timers/promises";
import { ignore } from "../../async/waiting.ts";

/** Longer than the gateway waits, since its message is the better one. */
const PATIENCE = 30_000;
const CONNECT_TIME = 2000;
/** A connection that took longer has lost a packet. */
const LONGEST_TRIP = 300;
const PAUSE = 100;
const KEEP_ALIVE = 10_000;

/**
 * Dials `tcp://TOKEN@HOST:PORT` from a pod. A cluster may take a moment to apply its NetworkPolicy to a new pod, and until
 * then lets through either nothing or everything. So this tries again while the port is closed, and also while the port in
 * `?decoy=`, which the policy forbids, is open.
 */
export async function dialTcp(address: string): Promise<Socket> {
  const { hostname, port, username: token, searchParams } = new URL(address);
  const host = hostname.replace(/^\[|\]$/g, "");
  const decoyPort = Number(searchParams.get("decoy"));
  const deadline = performance.now() + PATIENCE;
  while (performance.now() < deadline) {
    let isDecoyOpen = false;
    const knock = () => {
      const decoy = connect({ host, port: decoyPort }).on("error", ignore);
      return decoy.once("connect", () => {
        isDecoyOpen = true;
        decoy.end(`${token}\n`);
      });
    };
    const decoys = decoyPort ? [knock()] : [];
    const socket = connect({ host, port: Number(port), noDelay: true }).on("error", ignore);
    const roundTrip = await timeToConnect(socket);
    if (decoyPort && roundTrip !== undefined && !isDecoyOpen) {
      // The first knock may have been lost, or have come before the pod had a network.
      decoys.push(knock());
      // A forbidden packet is usually dropped, so there is no answer to wait for.
      await setTimeout(20 + 3 * Math.min(roundTrip, LONGEST_TRIP)).then(() => setImmediate());
    }
    for (const decoy of decoys) if (decoy.connecting) decoy.destroy();
    if (roundTrip !== undefined && !isDecoyOpen && socket.writable) {
      socket.setKeepAlive(true, KEEP_ALIVE).write(`${token}\n`);
      return socket;
    }
    socket.destroy();
    await setTimeout(PAUSE);
  }
  console.error(
    `The gateway at ${hostname}:${port} cannot be reached, or the NetworkPolicy is not enforced.`,
  );
  process.exit(1);
}

async function timeToConnect(socket: Socket): Promise<number | undefined> {
  const start = performance.now();
  const connected = once(socket, "connect", { signal: AbortSignal.timeout(CONNECT_TIME) });
  return connected.then(
    () => performance.now() - start,
    () => undefined,
  );
}
